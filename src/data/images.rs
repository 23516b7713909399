//! Finding and decoding the images of a folder.

use crate::{Error, Result};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits};
use std::path::{Path, PathBuf};

/// The most that one decoded image takes.
const MAX_BYTES: u64 = 512 << 20;
const MAX_SIDE: usize = 8192;
/// Symbolic links can make a folder endlessly deep.
const MAX_DEPTH: usize = 16;
const DECODED: [&str; 4] = ["png", "jpg", "jpeg", "jfif"];
const NOT_DECODED: [&str; 10] = ["avif", "bmp", "gif", "heic", "heif", "pgm", "ppm", "tif", "tiff", "webp"];

pub(super) struct Images {
    paths: Vec<PathBuf>,
    shape: [usize; 3],
}

impl Images {
    pub(super) fn new(paths: Vec<PathBuf>, shape: [usize; 3]) -> Result<Self> {
        match shape {
            [1 | 3 | 4, 1..=MAX_SIDE, 1..=MAX_SIDE] => Ok(Self { paths, shape }),
            _ => Err(Error::invalid(format!(
                "images cannot have the shape {shape:?}; give 1, 3 or 4 channels, then a height and a width up to {MAX_SIDE}"
            ))),
        }
    }

    /// The pixels of one image, with their channels interleaved.
    pub(super) fn pixels(&self, index: usize) -> Result<Vec<u8>> {
        let path = &self.paths[index];
        let image = decode(path).map_err(|error| match error {
            ImageError::Limits(_) => {
                Error::file(path, format!("the image takes over {} MiB; scale it down", MAX_BYTES >> 20))
            }
            _ => Error::file(path, format!("cannot be read as PNG or JPEG ({error}); replace or remove it")),
        })?;
        let [channels, height, width] = self.shape;
        let image = covering(image, width as u32, height as u32);
        Ok(match channels {
            1 => image.into_luma8().into_raw(),
            3 => image.into_rgb8().into_raw(),
            _ => image.into_rgba8().into_raw(),
        })
    }
}

fn decode(path: &Path) -> Result<DynamicImage, ImageError> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_BYTES);
    // Pictures from the web often have the wrong extension.
    let mut reader = ImageReader::open(path)?.with_guessed_format()?;
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    // One bit a pixel, deflated at its best, is the densest that either format gets.
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) / (8 * super::source::DEFLATE_RATIO) > path.metadata()?.len() {
        return Err(std::io::Error::other(format!("it claims {width}x{height} pixels, more than it can hold")).into());
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Crops before it scales, so that a long thin image never becomes a huge one.
fn covering(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let (old_width, old_height) = (image.width(), image.height());
    if (old_width, old_height) == (width, height) {
        return image;
    }
    let scale = (f64::from(old_width) / f64::from(width)).min(f64::from(old_height) / f64::from(height));
    let side = |wanted: u32, old: u32| ((f64::from(wanted) * scale).round() as u32).max(1).min(old);
    let (kept_width, kept_height) = (side(width, old_width), side(height, old_height));
    let centre = image.crop_imm((old_width - kept_width) / 2, (old_height - kept_height) / 2, kept_width, kept_height);
    centre.resize_exact(width, height, FilterType::Triangle)
}

/// Each class with its images, both sorted.
pub(super) fn classes(folder: &Path) -> Result<Vec<(String, Vec<PathBuf>)>> {
    let mut classes = Vec::new();
    for path in visible_entries(folder)? {
        let mut images = Vec::new();
        collect(&path, 0, &mut images)?;
        match (path.is_dir(), images.is_empty()) {
            (true, false) => classes.push((path.file_name().unwrap_or_default().to_string_lossy().into(), images)),
            (true, true) => return Err(Error::file(&path, "this class has no PNG or JPEG images; fill or remove it")),
            (false, false) => return Err(Error::file(&path, "this image has no class; move it into a subfolder")),
            (false, true) => {}
        }
    }
    if classes.is_empty() {
        return Err(Error::file(folder, "there are no subfolders; put the images of each class in one"));
    }
    Ok(classes)
}

fn collect(path: &Path, depth: usize, images: &mut Vec<PathBuf>) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if path.is_dir() {
        if depth == MAX_DEPTH {
            return Err(Error::file(path, format!("folders nest over {MAX_DEPTH} deep; remove any link to a parent")));
        }
        visible_entries(path)?.iter().try_for_each(|entry| collect(entry, depth + 1, images))?;
    } else if DECODED.contains(&&*extension) {
        images.push(path.into());
    } else if NOT_DECODED.contains(&&*extension) {
        return Err(Error::file(path, "only PNG and JPEG images are read; convert or remove this one"));
    }
    Ok(())
}

fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|error| Error::file(folder, error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__MACOSX");
    entries.sort_by_key(std::fs::DirEntry::file_name);
    Ok(entries.iter().map(std::fs::DirEntry::path).collect())
}

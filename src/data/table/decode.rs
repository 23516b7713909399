//! From a file's bytes to text with `\n` line ends.

use crate::data::source::{self, GZIP, NPY, ZIP};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::borrow::Cow;

/// The most bytes in a table, after decompression. Even as UTF-8 its cells then fit 32-bit offsets.
pub(super) const MAX_BYTES: u64 = 1 << 30;

pub(super) fn too_large() -> String {
    format!("a table holds at most {} GiB; save larger data as .npy, which streams from disk", MAX_BYTES >> 30)
}

pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut bytes = Cow::Borrowed(bytes);
    if bytes.starts_with(GZIP) {
        let inflated = source::read_up_to(flate2::read::MultiGzDecoder::new(&*bytes), MAX_BYTES + 1);
        bytes = inflated.map_err(|error| format!("the gzip data is damaged or cut short ({error})"))?.into();
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(too_large());
    }
    refuse_other_formats(&bytes)?;
    let text = characters(&bytes)?;
    // DOS programs end a file with Ctrl-Z, and a file saved twice may have two byte-order marks.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\x1a', '\0']);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() })
}

fn refuse_other_formats(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes {
        _ if bytes.starts_with(NPY) => Err("this is a NumPy array; read it with `Array::read`"),
        _ if bytes.starts_with(ZIP) && bytes.get(2..4) == Some(&[3, 4]) => {
            Err("this is a spreadsheet or a zip archive; save the table as CSV")
        }
        [b'{', b'"' | b'\n' | b'\r', ..] | [b'[', b'{' | b'\n' | b'\r', ..] => Err("this is JSON; export it as CSV"),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err("the text is UTF-32; save it as UTF-8"),
        _ => source::foreign_format(bytes).map_or(Ok(()), Err),
    }
}

fn characters(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    if let Some((encoding, mark)) = Encoding::for_bom(bytes).or_else(|| Some((unmarked_utf16(bytes)?, 0))) {
        let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
        return if damaged { Err(damaged_text(&text, encoding.name())) } else { Ok(text) };
    }
    let start = &bytes[..bytes.len().min(1024)];
    if start.iter().filter(|&&byte| byte < 8).count() * 16 > start.len() {
        return Err("this is not a text file; save the table as CSV".into());
    }
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok(text.into());
    }
    // Other encodings seldom form UTF-8 by chance, so such a file was pieced together from two.
    if bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        return Err(damaged_text(&String::from_utf8_lossy(bytes), "UTF-8 or Windows-1252"));
    }
    Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0)
}

/// Digits and separators are ASCII, so in UTF-16 most characters of a table have a zero high byte.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let pairs = bytes[..bytes.len().min(1024)].as_chunks::<2>().0;
    let mostly_ascii =
        |high: usize| pairs.iter().filter(|pair| pair[high] == 0 && pair[1 - high] >= b'\t').count() * 2 > pairs.len();
    [(1, UTF_16LE), (0, UTF_16BE)].into_iter().find(|&(high, _)| mostly_ascii(high)).map(|(_, encoding)| encoding)
}

fn damaged_text(lossy: &str, encoding: &str) -> String {
    let line = lossy.split(char::REPLACEMENT_CHARACTER).next().unwrap_or("").matches('\n').count() + 1;
    format!("line {line}: the text is not {encoding} here; save the file again as UTF-8")
}

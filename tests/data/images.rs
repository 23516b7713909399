//! Folders of images. Pillow wrote the fixtures: see `make_fixtures.py`.

use crate::{assert_error, fixture, scratch};
use soklyn::data::{Array, Dataset, Pairs};
use std::fs;

#[test]
fn images_are_turned_upright_cropped_and_scaled() {
    let images = Array::images([fixture("wide.png"), fixture("turned.jpg")], [3, 8, 8]).unwrap();
    for image in images.to_vec::<f32>().unwrap().chunks(3 * 64) {
        let corners = [0, 7, 64, 64 + 7, 128, 128 + 7].map(|at| image[at]);
        let red_then_blue = [1.0, 0.0, 0.0, 0.0, 0.0, 1.0];
        assert!(
            corners.iter().zip(red_then_blue).all(|(found, expected)| (found - expected).abs() < 0.03),
            "{corners:?}"
        );
    }
    assert_error(Array::images([fixture("wide.png")], [8, 8, 3]), &["channels"]);
}

#[test]
fn a_folder_gives_sorted_classes_and_drops_no_image_silently() {
    let folder = scratch("image-folder");
    let put = |name: &str, source: &str| {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::copy(fixture(source), folder.join(name)).unwrap();
    };
    let open = || Pairs::image_folder(&folder, [1, 2, 2]);
    assert_error(open(), &["no subfolders"]);
    put("dog/2024/a.JPG", "turned.jpg");
    put("dog/misnamed.jpg", "wide.png");
    put("cat/a.png", "wide.png");
    ["cat/._a.png", "cat/Thumbs.db", "README.txt", "__MACOSX/cat/b.png"]
        .iter()
        .for_each(|name| put(name, "counting.npy"));
    let data = open().unwrap();
    let class = |index| {
        let mut class = [9];
        data.read(index, &mut [0.0; 4], &mut class).map(|()| class[0])
    };
    assert_eq!(data.classes(), ["cat", "dog"]);
    assert_eq!((0..data.len()).map(|index| class(index).unwrap()).collect::<Vec<_>>(), [0, 1, 1]);

    put("cat/a.png", "counting.npy");
    assert_error(class(0), &["a.png", "cannot be read"]);
    put("dog/b.webp", "wide.png");
    assert_error(open(), &["b.webp", "convert"]);
    put("b.png", "wide.png");
    assert_error(open(), &["b.png", "no class"]);
}

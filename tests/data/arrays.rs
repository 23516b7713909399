//! `.npy`, `.npz` and IDX files. NumPy wrote the fixtures: see `make_fixtures.py`.

use crate::{assert_error, fixture, gzipped, idx, scratch};
use soklyn::data::{Array, Dataset, Pairs};
use std::fs;
use std::io::{Seek, SeekFrom, Write};

fn counting(from: i16) -> Vec<f32> {
    (from..from + 24).map(f32::from).collect()
}

fn npy_header(shape: &str) -> Vec<u8> {
    let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat()
}

#[test]
fn every_number_type_loads_in_both_orders_and_byte_orders() {
    for code in ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"] {
        for layout in ["little_C", "little_F", "big_C", "big_F"] {
            let array = Array::read_npz(fixture("types.npz"), &format!("{code}_{layout}")).unwrap();
            assert_eq!(array.shape(), [2, 3, 4]);
            let expected = counting(if code.starts_with('u') { 0 } else { -12 });
            assert_eq!(array.to_vec::<f32>().unwrap(), expected, "{code} {layout}");
        }
    }
}

#[test]
fn odd_arrays_load_and_those_that_hold_no_numbers_are_refused() {
    let read = |name| Array::read_npz(fixture("others.npz"), name);
    let contents = |name| read(name).map(|array| (array.shape().to_vec(), array.to_vec::<f32>().unwrap())).unwrap();
    assert_eq!(contents("bool"), (vec![2], vec![1.0, 0.0]));
    assert_eq!(contents("complex"), (vec![2, 2, 2], counting(1)[..8].to_vec()));
    assert_eq!(contents("scalar"), (vec![], vec![2.5]));
    assert_eq!(contents("empty"), (vec![0, 3], vec![]));
    assert_error(read("pickle"), &["others.npz", "`pickle`", "never read"]);
    assert_error(read("text"), &["`<U1`", "not numbers"]);
    assert_error(read("fields"), &["named fields"]);
    assert_error(read("x"), &["no array `x`", "`bool`"]);
    assert_error(Array::read(fixture("others.npz")), &["read_npz", "`scalar`"]);
}

#[test]
fn a_file_is_known_by_its_contents() {
    let path = scratch("contents").join("array.bin");
    let (npy, idx) = (fs::read(fixture("counting.npy")).unwrap(), idx(&[2, 3, 4], &Vec::from_iter(0..24)));
    for bytes in [gzipped(&npy), npy, gzipped(&idx), idx] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(Array::read(&path).unwrap().to_vec::<f32>().unwrap(), counting(0));
    }
}

#[test]
fn damaged_and_foreign_files_are_refused_with_their_cause() {
    let path = scratch("damaged").join("array.npy");
    let mut wrong_checksum = gzipped(&idx(&[2], &[1, 2]));
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    let cases = [
        (npy_header("(1000000000000, 1000)"), "more than the file holds"),
        (npy_header("(0, 4611686018427387904, 4611686018427387904)"), "too large"),
        (npy_header("(-1,)"), "no valid `shape`"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "claims 4294967295 bytes"),
        (idx(&[u32::MAX; 3], &[]), "more than the file holds"),
        (gzipped(&idx(&[60_000, 28, 28], &[0; 100])), "more than the file holds"),
        (idx(&[2], &[1, 2, 3]), "more than its shape"),
        (wrong_checksum, "damaged"),
        (b"\x80\x04\x95 and so on".to_vec(), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        (b"a,b\n1,2\n".to_vec(), "Table::read"),
        (Vec::new(), "cut short"),
    ];
    for (bytes, cause) in cases {
        fs::write(&path, bytes).unwrap();
        assert_error(Array::read(&path), &["array.npy", cause]);
    }
}

#[test]
#[cfg_attr(not(unix), ignore = "needs sparse files")]
fn an_array_larger_than_memory_is_read_a_row_at_a_time() {
    const ROWS: usize = 1 << 20;
    const WIDTH: usize = 1 << 16;
    let path = scratch("huge").join("256 GiB.npy");
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(&npy_header(&format!("({ROWS}, {WIDTH})"))).unwrap();
    file.seek(SeekFrom::Current((ROWS * WIDTH - 1) as i64 * 4)).unwrap();
    file.write_all(&7f32.to_le_bytes()).unwrap();
    let array = Array::read(&path).unwrap();
    fs::remove_file(&path).unwrap();

    assert_error(array.to_vec::<f32>(), &["limit of 8 GiB"]);
    let data: Pairs = Pairs::new(array, Array::new(&[ROWS], vec![0u32; ROWS]).unwrap()).unwrap();
    let mut row = vec![1.0; WIDTH];
    data.read(ROWS - 1, &mut row, &mut [0]).unwrap();
    assert_eq!(row[WIDTH - 2..], [0.0, 7.0]);
}

#[test]
fn channels_move_first_and_are_normalised_apart() {
    let pixels = Array::new(&[1, 1, 2, 3], vec![1u32, 10, 100, 2, 20, 200]).unwrap().channels_first().unwrap();
    assert_eq!(pixels.shape(), [1, 3, 1, 2]);
    assert_error(pixels.clone().normalized(&[0.0; 2], &[1.0; 2]), &["1 or 3"]);
    let pixels = pixels.normalized(&[0.0], &[0.5]).unwrap().normalized(&[2.0, 0.0, 0.0], &[1.0, 4.0, 8.0]).unwrap();
    assert_eq!(pixels.to_vec::<f32>().unwrap(), [0.0, 2.0, 5.0, 10.0, 25.0, 50.0]);
}

#[test]
fn a_bad_sample_is_named_by_its_row() {
    let array = |values: &[f32]| Array::new(&[values.len()], values.to_vec()).unwrap();
    let data: Pairs = Pairs::new(array(&[0.0, f32::NAN, 0.0, 0.0]), array(&[0.0, 0.0, 0.5, -1.0])).unwrap();
    assert_error(data.read(1, &mut [0.0], &mut [0]), &["row 1", "NaN"]);
    assert_error(data.read(2, &mut [0.0], &mut [0]), &["row 2 holds 0.5"]);
    assert_error(data.read(3, &mut [0.0], &mut [0]), &["row 3 holds -1"]);
    assert_error(data.read(4, &mut [0.0], &mut [0]), &["row 4"]);
    assert_error(Pairs::<f32, u32>::new(array(&[0.0]), array(&[0.0, 1.0])), &["[2]", "[1]"]);
}

#[test]
fn an_mnist_folder_may_mix_packed_and_plain_files() {
    let folder = scratch("mnist");
    fs::write(folder.join("train-images-idx3-ubyte.gz"), gzipped(&idx(&[2, 1, 2], &[0, 0, 51, 255]))).unwrap();
    fs::write(folder.join("train-labels-idx1-ubyte"), idx(&[2], &[3, 9])).unwrap();
    fs::write(folder.join("t10k-images.idx3-ubyte"), idx(&[1, 1, 2], &[0, 0])).unwrap();
    assert_error(Pairs::mnist(&folder), &["t10k-labels-idx1-ubyte.gz"]);
    fs::write(folder.join("t10k-labels-idx1-ubyte"), idx(&[1], &[0])).unwrap();

    let (train, test) = Pairs::mnist(&folder).unwrap();
    let (mut pixels, mut label) = ([0.0; 2], [0]);
    train.read(1, &mut pixels, &mut label).unwrap();
    assert_eq!((pixels, label, test.len()), ([0.2, 1.0], [9], 1));
}

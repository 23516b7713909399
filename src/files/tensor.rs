//! One tensor of a file, and the conversions of its elements.

use half::{bf16, f16};
use safetensors::Dtype;
use soklyn_runtime::scalar::Precision;
use std::ops::Range;
use std::sync::Arc;

/// Little-endian elements in row-major order, at any alignment. Its errors continue a sentence that starts with its
/// name.
#[derive(Clone)]
pub(crate) struct FileTensor {
    dtype: Dtype,
    shape: Vec<usize>,
    /// A file's tensors share its bytes.
    storage: Arc<Vec<u8>>,
    range: Range<usize>,
}

impl FileTensor {
    pub(super) fn within(storage: &Arc<Vec<u8>>, range: Range<usize>, dtype: Dtype, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.into(), storage: storage.clone(), range }
    }

    fn new<const N: usize>(dtype: Dtype, shape: &[usize], elements: Vec<[u8; N]>) -> Self {
        let bytes = elements.into_flattened();
        Self { dtype, shape: shape.into(), range: 0..bytes.len(), storage: Arc::new(bytes) }
    }

    /// From the bits of `f32`s.
    pub fn floats(shape: &[usize], bits: Vec<u32>) -> Self {
        Self::new(Dtype::F32, shape, bits.into_iter().map(u32::to_le_bytes).collect())
    }

    /// As `I64`, which is PyTorch's type for counts.
    pub fn counters(shape: &[usize], counts: &[u32]) -> Self {
        Self::new(Dtype::I64, shape, counts.iter().map(|&count| i64::from(count).to_le_bytes()).collect())
    }

    pub(super) fn blob(bytes: Vec<u8>) -> Self {
        Self { dtype: Dtype::U8, shape: vec![bytes.len()], range: 0..bytes.len(), storage: Arc::new(bytes) }
    }

    pub(super) fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.storage[self.range.clone()]
    }

    fn decoded<const N: usize, T>(&self, decode: impl Fn([u8; N]) -> T) -> Vec<T> {
        self.bytes().as_chunks().0.iter().map(|&element| decode(element)).collect()
    }

    /// The bits of its elements as `f32`s.
    pub fn to_float_bits(&self) -> Result<Vec<u32>, String> {
        Ok(match self.dtype {
            Dtype::F32 => self.decoded(u32::from_le_bytes),
            Dtype::F16 => self.decoded(|element| f16::from_le_bytes(element).to_f32().to_bits()),
            Dtype::BF16 => self.decoded(|element| bf16::from_le_bytes(element).to_f32().to_bits()),
            Dtype::F64 => self.decoded(|element| (f64::from_le_bytes(element) as f32).to_bits()),
            other => return Err(format!("holds {other} but should hold F32, F16, BF16 or F64")),
        })
    }

    pub fn to_counters(&self) -> Result<Vec<u32>, String> {
        let counts = match self.dtype {
            Dtype::I64 => self.decoded(i64::from_le_bytes),
            Dtype::I32 => self.decoded(|element| i32::from_le_bytes(element).into()),
            Dtype::U32 => self.decoded(|element| u32::from_le_bytes(element).into()),
            // Scripts that cast a whole state dictionary to a float type cast its counts too.
            other => {
                let bits = self.to_float_bits().map_err(|_| format!("holds {other} but should hold I64"))?;
                bits.into_iter().map(|bits| f32::from_bits(bits).min(u32::MAX as f32 / 2.0) as i64).collect()
            }
        };
        let checked = |count| u32::try_from(count).map_err(|_| format!("holds {count}, which is no possible count"));
        counts.into_iter().map(checked).collect()
    }

    /// In another float format. Integers stay as they are.
    pub(super) fn converted(&self, precision: Precision) -> Result<Self, String> {
        let Ok(bits) = self.to_float_bits() else { return Ok(self.clone()) };
        let values = || bits.iter().map(|&bits| f32::from_bits(bits));
        let narrow = match precision {
            Precision::F16 => {
                Self::new(Dtype::F16, &self.shape, values().map(|x| f16::from_f32(x).to_le_bytes()).collect())
            }
            Precision::Bf16 => {
                Self::new(Dtype::BF16, &self.shape, values().map(|x| bf16::from_f32(x).to_le_bytes()).collect())
            }
            _ => return Ok(Self::floats(&self.shape, bits)),
        };
        let overflowed = |&(wide, narrow): &(f32, u32)| wide.is_finite() && f32::from_bits(narrow).is_infinite();
        match values().zip(narrow.to_float_bits()?).find(overflowed) {
            Some((value, _)) => Err(format!("holds {value}, too large for {}; use a wider format", narrow.dtype)),
            None => Ok(narrow),
        }
    }

    pub(super) fn transposed(&self) -> Result<Self, String> {
        let &[rows, columns] = &self.shape[..] else {
            return Err(format!("has the shape {:?}, and only a matrix can be transposed", self.shape));
        };
        fn flip<const N: usize>(tensor: &FileTensor, shape: [usize; 2]) -> FileTensor {
            let elements = permuted(tensor.bytes().as_chunks::<N>().0, &tensor.shape, &[1, 0]);
            FileTensor::new(tensor.dtype, &shape, elements)
        }
        match self.dtype.bitsize() {
            8 => Ok(flip::<1>(self, [columns, rows])),
            16 => Ok(flip::<2>(self, [columns, rows])),
            32 => Ok(flip::<4>(self, [columns, rows])),
            64 => Ok(flip::<8>(self, [columns, rows])),
            _ => Err(format!("holds {}, which cannot be transposed", self.dtype)),
        }
    }
}

/// The row-major elements of the array whose axis `i` is axis `axes[i]` of the given one.
pub(crate) fn permuted<T: Copy>(elements: &[T], shape: &[usize], axes: &[usize]) -> Vec<T> {
    let (Some((&last, outer)), false) = (axes.split_last(), elements.is_empty()) else { return elements.to_vec() };
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    let mut starts = vec![0];
    for &axis in outer {
        let step = stride(axis);
        starts = starts.iter().flat_map(|start| (0..shape[axis]).map(move |at| start + at * step)).collect();
    }
    let (mut result, step) = (Vec::with_capacity(elements.len()), stride(last));
    starts.iter().for_each(|start| result.extend((0..shape[last]).map(|at| elements[start + at * step])));
    result
}

//! The shape check that `network!` runs at compile time, and the steps of it that run-time tracing shares.

use crate::batch::SampleType;
use soklyn_runtime::graph::{Graph, Message, Value};
use soklyn_runtime::scalar::DType;
use std::cell::Cell;

/// Finds which entry of a layer list made the first mistake, so that the error can be underlined there.
pub struct Sites(Cell<Option<usize>>);

impl Sites {
    /// No mistake so far.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Notes that the entry with this number has just given `value`.
    pub const fn passed<'g>(&self, site: usize, value: Value<'g>) -> Value<'g> {
        if self.0.get().is_none() && value.graph().has_failed() {
            self.0.replace(Some(site));
        }
        value
    }

    /// What the check found.
    pub const fn report(&self, graph: &Graph<'_>) -> Report {
        Report { site: self.0.get(), message: graph.failure(), trained_elements: graph.trained_elements() }
    }
}

/// The outcome of checking a network.
pub struct Report {
    site: Option<usize>,
    message: Message,
    trained_elements: usize,
}

impl Report {
    /// The value of `PARAMS`, once no site has been blamed.
    #[track_caller]
    pub const fn trained_elements(&self) -> usize {
        assert!(self.message.as_str().is_empty(), "{}", self.message.as_str());
        self.trained_elements
    }
}

/// Stops the compilation if the mistake was made at this site. The compiler underlines the call.
#[track_caller]
pub const fn blame(report: &Report, site: usize) {
    if matches!(report.site, Some(failed) if failed == site) {
        panic!("{}", report.message.as_str());
    }
}

/// One sample of a declared input.
pub const fn input<'g>(graph: &'g Graph<'_>, declared: &SampleType) -> Value<'g> {
    if has_empty_axis(declared.dims) {
        graph.fail(
            Message::new("the input ").shape(declared.dims).text(" is empty; every axis needs a size of at least 1"),
        );
    }
    graph.batch(graph.new_slot(), 0, 1, declared.dims, declared.dtype)
}

/// Checks a value that the layers give against its declaration.
pub const fn output<'g>(value: Value<'g>, declared: &SampleType) -> Value<'g> {
    if !value.hides_batch() {
        return value
            .fail(Message::new("the layers give a value without a batch axis; an output needs one row a sample"));
    }
    if fits(value, declared) {
        return value;
    }
    let message = described(Message::new("the output is declared as "), declared.dims, declared.dtype);
    value.fail(described(message.text(", but the layers give "), value.shape(), value.ty().dtype))
}

/// Checks what a network that is used as a layer receives.
pub const fn nested_input<'g>(
    value: Value<'g>,
    network: &str,
    inputs: &[SampleType],
    outputs: &[SampleType],
) -> Value<'g> {
    let ([declared], [_]) = (inputs, outputs) else {
        return value.fail(Message::new("`").text(network).text("` has several inputs or outputs, so it is no layer"));
    };
    if fits(value, declared) {
        return value;
    }
    let message = described(Message::new("`").text(network).text("` takes "), declared.dims, declared.dtype);
    value.fail(described(message.text(", but receives "), value.shape(), value.ty().dtype))
}

/// The sum of the two branches of a `residual`, whose shapes must be equal.
pub const fn residual<'g>(body: Value<'g>, shortcut: Value<'g>, has_shortcut: bool) -> Value<'g> {
    if same(body.shape(), shortcut.shape()) {
        return body.add(shortcut);
    }
    let message = Message::new("the residual branch gives ").shape(body.shape());
    body.fail(match has_shortcut {
        true => message.text(", but the shortcut gives ").shape(shortcut.shape()),
        false => message.text(", but its input is ").shape(shortcut.shape()).text("; add a `shortcut { .. }`"),
    })
}

const fn fits(value: Value<'_>, declared: &SampleType) -> bool {
    let same_type = value.is_f32() == matches!(declared.dtype, DType::F32);
    same_type && (value.graph().declared_shapes_are_lifted() || same(value.shape(), declared.dims))
}

const fn described(message: Message, dims: &[usize], dtype: DType) -> Message {
    message.shape(dims).text(if matches!(dtype, DType::U32) { " u32" } else { "" })
}

const fn has_empty_axis(dims: &[usize]) -> bool {
    matches!(dims, [first, rest @ ..] if *first == 0 || has_empty_axis(rest))
}

/// Equality of shapes, for `const fn`s.
pub(crate) const fn same(a: &[usize], b: &[usize]) -> bool {
    match (a, b) {
        ([x, a @ ..], [y, b @ ..]) => *x == *y && same(a, b),
        _ => a.is_empty() && b.is_empty(),
    }
}

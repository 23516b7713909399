//! The table of a network's layers.

use super::Definition;
use soklyn_runtime::graph::{Layer, Recording};
use soklyn_runtime::scalar::DType;

/// The longest layer text that a line shows in full.
const TEXT_WIDTH: usize = 64;

/// One line for each layer, below the group or block that holds it.
pub(super) fn summary(definition: &Definition, recording: &Recording) -> String {
    let mut rows = vec![["Name", "Layer", "Output", "Parameters"].map(str::to_owned)];
    rows.extend(outermost_first(&recording.layers).into_iter().map(row));
    let trained = recording.parameters.iter().filter(|parameter| parameter.is_trained());
    let total = trained.map(|parameter| parameter.shape.elements()).sum();
    rows.push(["Total".to_owned(), String::new(), String::new(), grouped(total)]);

    let [a, b, c, d] = [0, 1, 2, 3].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|[name, text, shape, count]| format!("{name:a$}  {text:b$}  {shape:c$}  {count:>d$}"));
    lines.fold(definition.to_string(), |table, line| table + "\n" + line.trim_end())
}

/// Layers are listed as they end, so one that holds others comes after them. This moves it before them.
fn outermost_first(layers: &[Layer]) -> Vec<&Layer> {
    let mut ordered: Vec<&Layer> = Vec::new();
    for layer in layers {
        let prefix = format!("{}.", layer.name.as_str());
        let inside = ordered.iter().rev().take_while(|earlier| earlier.name.as_str().starts_with(&prefix)).count();
        ordered.insert(ordered.len() - inside, layer);
    }
    ordered
}

fn row(layer: &Layer) -> [String; 4] {
    let text = match layer.text.char_indices().nth(TEXT_WIDTH) {
        Some((end, _)) => format!("{}…", &layer.text[..end]),
        None => layer.text.to_owned(),
    };
    let sample = layer.ty.shape.dims().get(1..).unwrap_or_default();
    let shape = format!("{sample:?}{}", if layer.ty.dtype == DType::U32 { " u32" } else { "" });
    let count = if layer.trained_elements == 0 { String::new() } else { grouped(layer.trained_elements) };
    [layer.name.as_str().to_owned(), text, shape, count]
}

/// A number with commas between its thousands.
fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

//! A line chart as SVG, for the examples that end with a picture.

use std::fmt::Write;

const COLOURS: [&str; 6] = ["#0b6fb8", "#d1600a", "#1a7f37", "#8250df", "#cf222e", "#57606a"];

/// A named curve. One whose name starts with `exact` is dashed, in the colour of the curve before it.
pub type Curve = (String, Vec<(f32, f32)>);

pub fn save(path: &str, title: &str, x_label: &str, curves: &[Curve]) -> std::io::Result<()> {
    let points = || curves.iter().flat_map(|(_, points)| points);
    let range =
        |values: Vec<f32>| values.iter().fold((f32::MAX, f32::MIN), |(low, high), &v| (low.min(v), high.max(v)));
    let ((left, right), (low, high)) = (range(points().map(|p| p.0).collect()), range(points().map(|p| p.1).collect()));
    let x = |value: f32| 70.0 + 520.0 * (value - left) / (right - left).max(f32::MIN_POSITIVE);
    let y = |value: f32| 350.0 - 300.0 * (value - low) / (high - low).max(f32::MIN_POSITIVE);

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='400' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/><text x='70' y='28' font-size='15'>{title}</text>\n\
         <text x='330' y='390' text-anchor='middle'>{x_label}</text>\n"
    );
    for tick in ticks(left, right) {
        let _ = writeln!(svg, "<text x='{}' y='370' text-anchor='middle'>{tick}</text>", x(tick));
    }
    for tick in ticks(low, high) {
        let at = y(tick);
        let _ = writeln!(
            svg,
            "<path d='M70 {at}H590' stroke='#ddd'/><text x='62' y='{at}' dy='4' text-anchor='end'>{tick}</text>"
        );
    }
    let mut solid = 0;
    for (row, (name, points)) in curves.iter().enumerate() {
        let dashed = name.starts_with("exact");
        solid += usize::from(!dashed);
        let (colour, dashes) = (COLOURS[solid.saturating_sub(1) % COLOURS.len()], if dashed { "2 7" } else { "none" });
        let line: String = points.iter().map(|&(a, b)| format!("{:.1},{:.1} ", x(a), y(b))).collect();
        let (width, at) = (if dashed { 5.0 } else { 1.5 }, 56 + 20 * row);
        let style = format!("fill='none' stroke='{colour}' stroke-width='{width}' stroke-dasharray='{dashes}'");
        let _ = writeln!(svg, "<polyline points='{line}' {style}/><path d='M606 {at}h24' {style}/>");
        let _ = writeln!(svg, "<text x='636' y='{at}' dy='4'>{name}</text>");
    }
    std::fs::write(path, svg + "</svg>\n")?;
    println!("wrote {path}");
    Ok(())
}

/// About five round numbers in a range.
fn ticks(low: f32, high: f32) -> impl Iterator<Item = f32> {
    let rough = f64::from(high - low).max(1e-6) / 5.0;
    let unit = 10f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0].map(|factor| factor * unit).into_iter().find(|&step| step >= rough).unwrap_or(10.0 * unit);
    ((f64::from(low) / step).ceil() as i64..=(f64::from(high) / step).floor() as i64)
        .map(move |tick| (tick as f64 * step) as f32)
}

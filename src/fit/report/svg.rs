//! The little of SVG that the plots need.

use crate::data::printable;

pub(super) const INK: &str = "#24292f";
pub(super) const FAINT: &str = "#6e7781";
pub(super) const BLUE: &str = "#0b6fb8";

/// A picture on white, so that it also reads on a dark page.
pub(super) struct Svg(String);

impl Svg {
    pub(super) fn new(width: f64, height: f64) -> Self {
        Self(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
        ))
    }

    /// An empty element: its name and attributes.
    pub(super) fn shape(&mut self, element: String) {
        self.0 += &format!("<{element}/>\n");
    }

    pub(super) fn text(&mut self, (x, y): (f64, f64), anchor: &str, colour: &str, attributes: &str, text: &str) {
        // XML has no way to write these two, nor most control characters.
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let place = format!("x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\" {attributes}");
        self.0 += &format!("<text {}>{text}</text>\n", place.trim_end());
    }

    pub(super) fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

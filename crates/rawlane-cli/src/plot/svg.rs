//! The few SVG elements that a chart needs. All text goes through [`Svg::text`].

use std::io::Read;

use crate::text::printable;

const STYLE: &str = "text{font:12px sans-serif;fill:#444}\
    .title{font-size:17px;font-weight:bold;fill:#111}.heading{font-weight:bold;fill:#111}\
    .end{text-anchor:end}.middle{text-anchor:middle}.small{font-size:11px}.loss{fill:#c62828}\
    rect{shape-rendering:crispEdges}";

/// Whether this is a picture of ours.
pub fn is_plot(file: impl Read) -> bool {
    let mut start = Vec::new();
    let _ = file.take(1024).read_to_end(&mut start);
    start.starts_with(b"<svg ") && String::from_utf8_lossy(&start).contains(STYLE)
}

#[derive(Default)]
pub struct Svg(String);

impl Svg {
    pub fn text(&mut self, x: f64, y: f64, class: &str, text: &str) {
        let text = printable(text)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        self.0 += &format!("<text x=\"{x:.0}\" y=\"{y:.0}\" class=\"{class}\">{text}</text>\n");
    }

    pub fn rect(&mut self, (left, right): (f64, f64), (top, bottom): (f64, f64), fill: &str) {
        let (width, height) = (right - left, bottom - top);
        self.0 += &format!(
            "<rect x=\"{left:.0}\" y=\"{top:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" \
             fill=\"{fill}\"/>\n"
        );
    }

    pub fn finish(self, width: f64, height: f64) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\">\n<style>{STYLE}</style>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            self.0
        )
    }
}

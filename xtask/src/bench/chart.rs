//! Renders lateness distributions as an SVG chart with two logarithmic axes.

use super::{target::BenchmarkSubject, trial_result::TrialResult};

const PLOT_LEFT: f64 = 70.0;
const PLOT_TOP: f64 = 40.0;
const PLOT_WIDTH: f64 = 520.0;
const PLOT_HEIGHT: f64 = 320.0;
const SVG_START_TAG: &str = concat!(
    r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" "#,
    r#"font-family="sans-serif" font-size="13">"#
);
/// Indexed by [`BenchmarkSubject`].
const CURVE_COLOURS: [&str; 10] = [
    "#888888", "#d62728", "#17becf", "#2ca02c", "#1f77b4", "#9467bd", "#8c564b", "#bcbd22",
    "#e377c2", "#ff7f0e",
];
const CURVE_SEGMENT_COUNT: u32 = 54;
const QUANTILE_TICKS: [(f64, &str); 4] = [
    (0.5, "median"),
    (0.9, "p90"),
    (0.99, "p99"),
    (0.999, "p99.9"),
];
const LATENESS_TICKS_MS: [(f64, &str); 6] = [
    (0.1, "0.1 ms"),
    (1.0, "1 ms"),
    (10.0, "10 ms"),
    (100.0, "100 ms"),
    (1e3, "1 s"),
    (1e4, "10 s"),
];

/// The x axis spans the quantiles from 0.5 to 0.999.
fn compute_x(quantile: f64) -> f64 {
    PLOT_LEFT + PLOT_WIDTH * (0.5 / (1.0 - quantile)).log10() / 500_f64.log10()
}

/// The y axis spans 0.1 ms to 10 s.
fn compute_y(lateness_ms: f64) -> f64 {
    PLOT_TOP + PLOT_HEIGHT * (1.0 - (lateness_ms.clamp(0.1, 10_000.0).log10() + 1.0) / 5.0)
}

fn render_text(x: f64, y: f64, anchor: &str, colour: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
}

fn render_grid_line(path: &str) -> String {
    format!(r##"<path d="{path}" stroke="#dddddd"/>"##)
}

/// Dormouse's strategies are solid lines, and the alternatives are dashed.
fn render_curve(subject: BenchmarkSubject, result: &TrialResult, colour: &str) -> String {
    let mut points = Vec::new();
    for point_index in 0..=CURVE_SEGMENT_COUNT {
        let quantile =
            1.0 - 0.5 / 500_f64.powf(f64::from(point_index) / f64::from(CURVE_SEGMENT_COUNT));
        points.push(format!(
            "{:.0},{:.0}",
            compute_x(quantile),
            compute_y(result.get_lateness_ms(quantile))
        ));
    }
    let points = points.join(" ");
    let stroke = if subject.is_dormouse() {
        r#"stroke-width="2.5""#
    } else {
        r#"stroke-dasharray="5 3" stroke-width="1.5""#
    };
    format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" {stroke}/>"#)
}

/// Returns an SVG document with one labelled curve for each of `results`.
pub fn render_chart(title: &str, results: &[(BenchmarkSubject, TrialResult)]) -> String {
    let mut elements = vec![
        SVG_START_TAG.into(),
        r#"<rect width="720" height="400" fill="white"/>"#.into(),
        render_text(PLOT_LEFT, 22.0, "start", "black", title),
    ];
    for (lateness_ms, label) in LATENESS_TICKS_MS {
        let y = compute_y(lateness_ms);
        elements.push(render_grid_line(&format!(
            "M{PLOT_LEFT} {y:.0}h{PLOT_WIDTH}"
        )));
        elements.push(render_text(PLOT_LEFT - 8.0, y + 4.0, "end", "black", label));
    }
    for (quantile, label) in QUANTILE_TICKS {
        let x = compute_x(quantile);
        elements.push(render_grid_line(&format!(
            "M{x:.0} {PLOT_TOP}v{PLOT_HEIGHT}"
        )));
        elements.push(render_text(
            x,
            PLOT_TOP + PLOT_HEIGHT + 20.0,
            "middle",
            "black",
            label,
        ));
    }
    // Labels are placed from top to bottom, each at least one line below the previous one.
    let mut results = Vec::from_iter(results);
    results.sort_by(|(_, left), (_, right)| {
        right
            .get_lateness_ms(0.999)
            .total_cmp(&left.get_lateness_ms(0.999))
    });
    let mut label_y = 0.0_f64;
    for (subject, result) in results {
        let colour = CURVE_COLOURS[*subject as usize];
        label_y = (compute_y(result.get_lateness_ms(0.999)) + 4.0).max(label_y + 14.0);
        elements.push(render_curve(*subject, result, colour));
        elements.push(render_text(
            PLOT_LEFT + PLOT_WIDTH + 8.0,
            label_y,
            "start",
            colour,
            &format!("{subject:?}"),
        ));
    }
    elements.join("\n") + "\n</svg>\n"
}

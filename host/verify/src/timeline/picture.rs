//! The SVG's page: its title, rows and legend, around the schedule and the timeline.

use std::io::{self, Write};

use svg::node::element::{Circle, Group, Path, Rectangle, Text};
use svg::{Document, Node};

use super::Timeline;
use super::rows::{Row, Rows};

/// The most ranks that are drawn.
const RANKS: usize = 24;

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 24.0;

/// Where both panels start and end, after the names of their rows.
pub(super) const LEFT: f64 = 210.0;
pub(super) const RIGHT: f64 = WIDTH - MARGIN - 12.0;

pub(super) const INK: &str = "#1f2933";
pub(super) const FAINT: &str = "#66717d";
pub(super) const RULE: &str = "#d5dae0";

/// By kind of link, then a local reduction and a local copy. Okabe and Ito's colours, which readers
/// with any colour vision can tell apart.
pub(super) const COLOURS: [&str; 6] =
    ["#0072b2", "#e69f00", "#cc79a7", "#009e73", "#4a5560", "#aab2bb"];
pub(super) const REDUCE: usize = 4;
pub(super) const COPY: usize = 5;

pub(super) fn text(words: &str, [x, y]: [f64; 2], anchor: &str, colour: &str) -> Text {
    // XML has no way to write most control characters.
    let words =
        words.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    Text::new(words)
        .set("x", x.round())
        .set("y", y.round())
        .set("text-anchor", anchor)
        .set("fill", colour)
}

pub(super) fn stroke(data: String, colour: &str, width: f64) -> Path {
    Path::new().set("d", data).set("fill", "none").set("stroke", colour).set("stroke-width", width)
}

pub(super) fn rectangle([x, y]: [f64; 2], [width, height]: [f64; 2], colour: &str) -> Rectangle {
    Rectangle::new()
        .set("x", x.round())
        .set("y", y.round())
        .set("width", width.round())
        .set("height", height.round())
        .set("fill", colour)
}

/// Where data arrives: filled if the rank reduces it.
pub(super) fn dot([x, y]: [f64; 2], reduces: bool) -> Circle {
    let circle =
        Circle::new().set("cx", x.round()).set("cy", y.round()).set("r", 3.5).set("stroke", INK);
    circle.set("fill", if reduces { INK } else { "white" })
}

/// `value` to three figures, in the largest of `units` that it fills. Each is `base` times the
/// last.
pub(super) fn scaled(value: f64, base: f64, units: &[&str]) -> String {
    let power =
        (0..units.len()).rfind(|&power| value >= 0.9995 * base.powi(power as i32)).unwrap_or(0);
    let value = value / base.powi(power as i32);
    let scale = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    format!("{} {}", (value * scale).round() / scale, units[power])
}

pub(super) fn duration(seconds: f64) -> String {
    scaled(seconds * 1e9, 1e3, &["ns", "µs", "ms", "s"])
}

/// One of the two drawings, each with a line for every row.
pub(super) struct Panel<'a> {
    pub rows: &'a Rows,
    pub group: Group,
    pub top: f64,
    pub pitch: f64,
}

impl Panel<'_> {
    /// The middle of a row.
    pub fn y(&self, row: usize) -> f64 {
        self.top + self.pitch * (row as f64 + 0.5)
    }

    pub fn bottom(&self) -> f64 {
        self.top + self.pitch * self.rows.rows.len() as f64
    }
}

impl Timeline<'_> {
    /// Draws who sends to whom at each step of the first chunk, and under that the simulated
    /// timeline. However large the call, it shows about 24 ranks and 24 steps, and marks the rest.
    pub fn write_svg(&self, title: &str, out: impl Write) -> io::Result<()> {
        let rows = Rows::new(&self.recording.cluster, self.recording.root(), RANKS);
        let heading = |words: &str, y| {
            text(words, [MARGIN, y], "start", INK).set("font-weight", 600).set("font-size", 14)
        };

        let mut schedule =
            self.panel(&rows, 150.0, if rows.rows.len() <= 12 { 30.0 } else { 20.0 });
        let caption = self.draw_schedule(&mut schedule);
        let middle = schedule.bottom() + 64.0;
        let mut gantt = self.panel(&rows, middle + 14.0, 16.0);
        let is_used = self.draw_gantt(&mut gantt);

        let height = gantt.bottom() + 44.0;
        let document = Document::new()
            .set("viewBox", (0, 0, WIDTH, height))
            .set("width", WIDTH)
            .set("height", height)
            .set("font-family", "Helvetica, Arial, sans-serif")
            .set("font-size", 12)
            .add(rectangle([0.0; 2], [WIDTH, height], "white"))
            .add(heading(title, 36.0).set("font-size", 19))
            .add(self.legend(is_used, 62.0))
            .add(heading(&caption, 98.0))
            .add(schedule.group)
            .add(heading(&format!("Simulated timeline: {}", duration(self.seconds)), middle))
            .add(gantt.group);
        svg::write(out, &document)
    }

    /// An empty panel, with its rows named and each module shaded.
    fn panel<'a>(&self, rows: &'a Rows, top: f64, pitch: f64) -> Panel<'a> {
        let (cluster, mut panel) =
            (&self.recording.cluster, Panel { rows, group: Group::new(), top, pitch });
        let site = |row: &Row| match *row {
            Row::Rank(rank) => Some(cluster.sites[rank as usize]),
            Row::Gap(_) => None,
        };
        let has_pods = cluster.sites.iter().any(|site| site.superpod != cluster.sites[0].superpod);
        let mut first = 0;
        for run in rows.rows.chunk_by(|a, b| site(a) == site(b)) {
            if let Some(site) = site(&run[0]) {
                let (corner, height) =
                    ([MARGIN, top + pitch * first as f64 + 1.0], pitch * run.len() as f64 - 2.0);
                let pod = if has_pods { format!("pod {}, ", site.superpod) } else { String::new() };
                let name = format!(
                    "{pod}{} {}",
                    if cluster.chip().is_some() { "module" } else { "host" },
                    site.module
                );
                panel.group.append(
                    rectangle(corner, [WIDTH - 2.0 * MARGIN, height], "#f3f5f7").set("rx", 3),
                );
                let name = text(&name, [MARGIN + 6.0, panel.y(first) + 4.0], "start", FAINT)
                    .set("font-size", 10);
                panel.group.append(name);
            }
            first += run.len();
        }
        for (index, row) in rows.rows.iter().enumerate() {
            let (name, colour) = match row {
                Row::Rank(rank) => (format!("rank {rank}"), INK),
                Row::Gap(count) => (format!("{count} more"), FAINT),
            };
            let name = text(&name, [LEFT - 12.0, panel.y(index) + 4.0], "end", colour);
            panel.group.append(name);
        }
        panel
    }

    fn legend(&self, is_used: [bool; COLOURS.len()], y: f64) -> Group {
        let (mut group, mut x) = (Group::new(), MARGIN);
        let mut add = |sample: &dyn Fn(f64) -> Box<dyn Node>, name: &str| {
            group.append(sample(x));
            group.append(text(name, [x + 18.0, y], "start", INK));
            x += 36.0 + 7.0 * name.len() as f64;
        };
        for (kind, colour) in COLOURS.into_iter().enumerate().filter(|&(kind, _)| is_used[kind]) {
            let name = match kind {
                REDUCE => "local reduction".into(),
                COPY => "local copy".into(),
                _ => self.recording.link_name(kind),
            };
            add(&|x| rectangle([x, y - 10.0], [12.0; 2], colour).into(), &name);
        }
        for (reduces, name) in [(true, "reduces"), (false, "stores")] {
            add(&|x| dot([x + 8.0, y - 4.0], reduces).into(), name);
        }
        group
    }
}

//! `nodereg nodes`: its flags and its table.

use k8s_openapi::jiff::Timestamp;

use super::flags::{Format, Kubeconfig};
use super::output::{self, Printer};
use crate::commands::nodes::{self, ReportState, Row};
use crate::error::Result;

const COLUMNS: &str =
    "NAME STATUS POOL ROLLOUT KUBELET SKEW NODEREG PENDING DRIFT CERTIFICATE PROBLEMS";
const WIDE_COLUMNS: &str = "LAST-ROLLBACK MESSAGE";
const NOTHING: &str = "-";

#[derive(clap::Args)]
pub struct NodesFlags {
    #[command(flatten)]
    cluster: Kubeconfig,
    /// Only the Nodes with these labels, as for kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
}

pub async fn run(flags: NodesFlags, printer: &Printer) -> Result<()> {
    let rows = nodes::rows(&flags.cluster.connect()?, flags.selector.as_deref()).await?;
    let wide = printer.0 == Format::Wide;
    printer.either(&rows, || table(&rows, wide, Timestamp::now()))
}

fn table(rows: &[Row], wide: bool, now: Timestamp) -> String {
    let header = if wide {
        format!("{COLUMNS} {WIDE_COLUMNS}")
    } else {
        COLUMNS.to_owned()
    };
    let mut lines = vec![header.split(' ').map(str::to_owned).collect::<Vec<_>>()];
    lines.extend(rows.iter().map(|row| cells(row, now)));
    output::table(&lines)
}

/// One for each column, the wide ones included.
fn cells(row: &Row, now: Timestamp) -> Vec<String> {
    let version = row.nodereg_version.clone().unwrap_or_default();
    let nodereg = match row.report {
        ReportState::None => "none".to_owned(),
        ReportState::Damaged => "damaged".to_owned(),
        ReportState::Ok if row.stale => format!("{version}(stale)"),
        ReportState::Ok => version,
    };
    let skew = row
        .skew_supported
        .map(|supported| if supported { "ok" } else { "unsupported" });
    let installed = row
        .installed_kubelet_version
        .as_ref()
        .map(|version| format!("->{version}"));
    let earliest = row.earliest_certificate.as_ref().map(|it| it.not_after);
    let certificate = earliest
        .or(row.certificate_expiry)
        .map(|expiry| life(expiry, now));
    let last_rollback = row.last_rollback.map(|time| format!("{time:.0}"));
    let answer = |yes: bool| match row.report {
        ReportState::Ok if yes => "yes".to_owned(),
        ReportState::Ok => "no".to_owned(),
        ReportState::None | ReportState::Damaged => String::new(),
    };
    let mut cells = vec![
        row.name.clone(),
        row.status.clone(),
        row.pool.clone().unwrap_or_default(),
        row.rollout
            .map(|stand| format!("{stand:?}"))
            .unwrap_or_default(),
        row.kubelet_version.clone().unwrap_or_default() + &installed.unwrap_or_default(),
        skew.unwrap_or_default().to_owned(),
        nodereg,
        answer(row.pending),
        answer(!row.drift.is_empty()),
        certificate.unwrap_or_default(),
        row.problems.join(","),
        last_rollback.unwrap_or_default(),
        row.message.clone().unwrap_or_default(),
    ];
    for cell in cells.iter_mut().filter(|cell| cell.is_empty()) {
        cell.push_str(NOTHING);
    }
    cells
}

fn life(expiry: Timestamp, now: Timestamp) -> String {
    let left = expiry.duration_since(now);
    match left.as_hours() {
        _ if expiry <= now => "expired".to_owned(),
        0 => format!("{}m", left.as_mins()),
        hours @ ..48 => format!("{hours}h"),
        hours => format!("{}d", hours / 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_has_a_word_and_wide_adds_the_message() {
        let rows = [Row {
            name: "a".into(),
            status: "Ready".into(),
            pool: Some("gpu".into()),
            pending: true,
            problems: vec!["KubeletDown".into(), "Drift".into()],
            message: Some("it is stopped".into()),
            nodereg_version: Some("0.2.0".into()),
            certificate_expiry: "1970-01-31T00:00:00Z".parse().ok(),
            stale: true,
            report: ReportState::Ok,
            ..Row::default()
        }];
        let words = |wide| {
            Vec::from_iter(table(&rows, wide, Timestamp::UNIX_EPOCH).split_whitespace()).join(" ")
        };
        let cells = "a Ready gpu - - - 0.2.0(stale) yes no 30d KubeletDown,Drift";
        assert_eq!(words(false), format!("{COLUMNS} {cells}"));
        assert!(words(true).ends_with("KubeletDown,Drift - it is stopped"));
    }
}

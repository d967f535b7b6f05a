//! `explain` on generated dumps of large clusters.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::lab::binary;
use crate::{numbers, summarise};

const ROUNDS: usize = 5;
const PODS_PER_NODE: usize = 30;

/// One pod in 30 is Pending, with a selector of its own and two constraints.
fn objects(nodes: usize) -> impl Iterator<Item = Value> {
    let node = |n: usize| {
        let labels =
            json!({"kubernetes.io/hostname": format!("n{n}"), "zone": format!("z{}", n % 3)});
        json!({"kind": "Node", "metadata": {"name": format!("n{n}"), "labels": labels},
            "status": {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}}})
    };
    let pod = move |n: usize| {
        let labels = json!({"app": format!("a{}", n / PODS_PER_NODE)});
        let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": labels}});
        // The bulk of a real pod.
        let env = Vec::from_iter(
            (0..40).map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value"})),
        );
        let spec = json!({
            "nodeName": (!n.is_multiple_of(PODS_PER_NODE)).then(|| format!("n{}", n % nodes)),
            "containers": [{"name": "main", "env": env, "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}}],
            "topologySpreadConstraints": [spread("zone"), spread("kubernetes.io/hostname")],
        });
        json!({"kind": "Pod", "metadata": {"name": format!("p{n}"), "uid": "1", "labels": labels}, "spec": spec})
    };
    (0..nodes)
        .map(node)
        .chain((0..nodes * PODS_PER_NODE).map(pod))
}

fn write_dump(nodes: usize, format: &str, file: impl Write) -> std::io::Result<()> {
    let (mut file, is_json) = (BufWriter::new(file), format == "JSON");
    write!(
        file,
        "{}",
        if is_json {
            r#"{"kind": "List", "items": ["#
        } else {
            "kind: List\nitems:\n"
        }
    )?;
    for (index, object) in objects(nodes).enumerate() {
        if is_json {
            write!(file, "{}{object}", if index == 0 { "" } else { "," })?;
        } else {
            write!(file, "{}", serde_yaml::to_string(&[object]).unwrap())?;
        }
    }
    write!(file, "{}", if is_json { "]}" } else { "" })
}

/// Seconds, and MiB at the peak.
fn measure(dump: &Path) -> (f64, f64) {
    let mut command = Command::new(binary());
    command
        .args(["explain", "--node", "n0", "-o", "json", "-f"])
        .arg(dump);
    let (start, mut peak) = (Instant::now(), 0.0);
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak = kibibytes.map_or(peak, |text| numbers(text)[0] / 1024.0);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(child.wait().unwrap().success());
    (start.elapsed().as_secs_f64(), peak)
}

pub fn run() {
    let dumps = [(500, "JSON"), (500, "YAML"), (5000, "JSON")];
    let [json, yaml, _] = dumps.map(|(nodes, format)| {
        let dump = tempfile::NamedTempFile::new().unwrap();
        write_dump(nodes, format, &dump).unwrap();
        let megabytes = dump.as_file().metadata().unwrap().len() / 1_000_000;
        let what = format!("{nodes} Nodes in {megabytes} MB of {format}");
        let (times, peaks) = (0..ROUNDS).map(|_| measure(dump.path())).unzip();
        summarise(&format!("{what}, peak memory"), "MiB", peaks);
        summarise(&what, "s", times)
    });
    println!("YAML / JSON: {:.1}", yaml / json);
}

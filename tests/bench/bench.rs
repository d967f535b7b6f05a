//! `make bench`: nodereg beside kubeadm, on fresh hosts of one kind cluster. It prints figures and judges none.

mod admission;
mod apply;
mod explain;
mod fleet;
mod guard;
mod idle;
mod join;
mod nodes;
mod pools;
mod rollouts;
#[expect(
    dead_code,
    unused_imports,
    reason = "the harness is the kind tests', and this uses part of it"
)]
#[path = "../kind/support/mod.rs"]
mod support;
mod upgrade;

fn main() {
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let cluster = std::cell::LazyCell::new(|| support::Cluster::own("1.34.3"));
    println!(
        "binary: {:.1} MB",
        std::fs::metadata(support::lab::binary()).unwrap().len() as f64 / 1e6
    );
    let parts: [(_, &dyn Fn()); 11] = [
        ("explain", &explain::run),
        ("join", &|| join::run(&cluster)),
        ("cold", &|| join::run_cold(&cluster)),
        ("apply", &|| apply::run(&cluster)),
        ("upgrade", &|| upgrade::run(&cluster)),
        ("guard", &|| guard::run(&cluster)),
        ("idle", &|| idle::run(&cluster)),
        ("fleet", &|| fleet::run(&cluster)),
        ("admission", &|| admission::run(&cluster)),
        ("pools", &|| pools::run(&cluster)),
        ("nodes", &|| nodes::run(&cluster)),
    ];
    for (name, run) in parts {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            println!("\n== {name}");
            run();
        }
    }
}

/// Prints the median and the range, and returns the median.
fn summarise(what: &str, unit: &str, mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    let median = samples[samples.len() / 2];
    println!(
        "{what}: median {median:.2} {unit} ({:.2} to {:.2}, n = {})",
        samples[0],
        samples[samples.len() - 1],
        samples.len()
    );
    median
}

fn seconds(action: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    action();
    start.elapsed().as_secs_f64()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace()
        .map(|word| {
            word.parse()
                .unwrap_or_else(|_| panic!("not a number in {text:?}"))
        })
        .collect()
}

//! Holds the definitions in `packaging/cluster.yaml` against the types. With `NODEREG_BLESS` set,
//! the test writes them instead.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::node_config::NodeConfig;
use super::node_pool::{NodePool, NodePoolMember};
use crate::yaml;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/cluster.yaml");
const GENERATED: &str = "# The rest follows from the types in src/api. Write it with: NODEREG_BLESS=1 cargo test packaged\n";

fn schema(definition: &mut Value) -> &mut Value {
    &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

#[test]
fn the_packaged_definitions_follow_from_the_types() {
    let mut config = json!(NodeConfig::crd());
    let mut pool = json!(NodePool::crd());
    // kube-derive insists on a spec, and these two are valid without one.
    for definition in [&mut config, &mut pool] {
        let fields = schema(definition).as_object_mut().unwrap();
        fields.remove("required");
    }
    schema(&mut pool)["properties"]["spec"]["default"] = json!({});
    let documents = [config, pool, json!(NodePoolMember::crd())]
        .map(|definition| format!("---\n{}", yaml::to_string(&definition)));

    let packaged = std::fs::read_to_string(FILE).unwrap();
    let (by_hand, _) = packaged.split_once(GENERATED).unwrap();
    let expected = [by_hand, GENERATED, &documents.concat()].concat();
    if std::env::var_os("NODEREG_BLESS").is_some() {
        std::fs::write(FILE, &expected).unwrap();
    } else {
        assert!(
            packaged == expected,
            "packaging/cluster.yaml is out of date\n{GENERATED}"
        );
    }
}

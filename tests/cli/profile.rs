use crate::nodereg;

#[test]
fn prints_a_cluster_configuration_and_the_order() {
    let result = nodereg(&["profile", "LowUpdateSlowReaction", "-o", "json"]).json();
    assert_eq!(result["nodeStatusUpdateFrequency"], "1m");
    assert_eq!(
        result["clusterConfiguration"]["controllerManager"]["extraArgs"][0]["value"],
        "5m"
    );

    let text = nodereg(&["profile", "low"]).stdout;
    assert_eq!(
        serde_yaml::from_str::<serde_json::Value>(&text).unwrap(),
        result["clusterConfiguration"]
    );
    assert!(text.contains("controller manager first"), "{text}");
    nodereg(&["profile", "fast"]).assert_refused("MediumUpdateAverageReaction");
}

//! kind with a load balancer and a second etcd member, which is too slow for every run.

use super::own_cluster::assert_kind_joins_with_nodereg;

#[test]
#[ignore = "needs Docker"]
fn kind_creates_a_cluster_with_several_control_planes() {
    assert_kind_joins_with_nodereg(&["control-plane2", "worker"]);
}

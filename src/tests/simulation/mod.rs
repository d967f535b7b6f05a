//! The real controller and the members' real daemons, under seeded faults. `NODEREG_SEED` picks other seeds.

mod driver;
mod invariants;
mod member;
mod server;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::fake::kubelet::{NEW, OLD};
use crate::api::node_pool::RETRY;
use crate::controller::tests::fake::Leader;
use invariants::History;
use member::Member;
use server::Call;

const TICK: Duration = Duration::from_millis(500);

thread_local! {
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn clock() -> Timestamp {
    Timestamp::UNIX_EPOCH + START.get().unwrap().elapsed()
}

/// Shows that a run has not been idle.
#[derive(Debug, Default)]
struct Seen {
    most_at_once: usize,
    rollbacks: usize,
    updates: usize,
    starts: usize,
}

struct Simulation<'a> {
    members: &'a [Member],
    pool: Value,
    places: usize,
    generation_of_change: i64,
    random: Rng,
    has_faults: bool,
    leader: Leader,
    term: LocalBoxFuture<'static, ()>,
    calls: (mpsc::UnboundedSender<Call>, mpsc::UnboundedReceiver<Call>),
    /// Writes that arrive late, perhaps from a leader that is no more.
    late: Vec<Call>,
    writes: usize,
    /// Until when the leader hears nothing of a Node, or of the pool.
    deaf_until: BTreeMap<String, Instant>,
    history: History,
    seen: Seen,
}

impl<'a> Simulation<'a> {
    fn new(members: &'a [Member], seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let places = random.usize(2..=members.len().div_ceil(4).max(3));
        let names = Vec::from_iter(members.iter().map(|it| &it.name));
        let rollout = json!({"strategy": "Drain", "maxUnavailable": places, "soak": (["0", "4s"][usize::from(seed.is_multiple_of(2))])});
        let calls = mpsc::unbounded_channel();
        let leader = Leader::new(server::connect(calls.0.clone()), clock);
        let mut simulation = Self {
            pool: json!({
                "metadata": {"name": "gpu", "uid": "gpu", "generation": 1, "resourceVersion": "1"},
                "spec": {"nodeNames": names, "kubeletVersion": "1.33", "rollout": rollout, "startup": {"daemonSets": ["gpu/driver"]}},
            }),
            term: leader.run().boxed_local(),
            generation_of_change: 1,
            has_faults: true,
            late: Vec::new(),
            writes: 0,
            deaf_until: BTreeMap::new(),
            history: History::default(),
            seen: Seen::default(),
            members,
            places,
            random,
            leader,
            calls,
        };
        simulation.deliver_events();
        simulation
    }

    fn patch_pool(&mut self, patch: &Value) {
        json_patch::merge(&mut self.pool, patch);
        let metadata = &mut self.pool["metadata"];
        let version: u64 = metadata["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        metadata["resourceVersion"] = (version + 1).to_string().into();
    }

    fn edit(&mut self, mut patch: Value) {
        let change = |pool: &Value| {
            json!([
                pool["spec"]["kubelet"],
                pool["spec"]["kubeletVersion"],
                pool["metadata"]["annotations"]
            ])
        };
        let (before, generation) = (
            change(&self.pool),
            self.pool["metadata"]["generation"].as_i64().unwrap() + 1,
        );
        patch["metadata"]["generation"] = generation.into();
        self.patch_pool(&patch);
        if change(&self.pool) != before {
            (self.history, self.generation_of_change) = (History::begin(self.members), generation);
        }
    }

    fn set_kubelet(&mut self, max_pods: Option<i32>, pids: Option<i32>) {
        self.edit(json!({"spec": {"kubelet": {"maxPods": max_pods, "podPidsLimit": pids}}}));
    }

    fn set_version(&mut self, version: &'static str) {
        self.members
            .iter()
            .for_each(|it| it.host.installed.set(version));
        self.edit(json!({"spec": {"kubeletVersion": version[..4]}}));
    }

    fn change_leader(&mut self) {
        self.leader = Leader::new(server::connect(self.calls.0.clone()), clock);
        self.term = self.leader.run().boxed_local();
        self.deaf_until.clear();
        self.deliver_events();
    }

    /// The versions in between are lost.
    fn deliver_events(&mut self) {
        self.deaf_until.retain(|_, until| *until > Instant::now());
        if !self.deaf_until.contains_key("gpu") {
            self.leader.see_pool(self.pool.clone());
        }
        for member in self
            .members
            .iter()
            .filter(|it| !self.deaf_until.contains_key(&it.name))
        {
            if self.leader.version_of_node(&member.name) != member.version_of_node() {
                self.leader.see_node(&member.name, member.node());
            }
        }
    }

    fn serve(&mut self, call: Call) {
        self.writes += usize::from(call.is_a_write);
        let fault = if call.is_a_write && self.has_faults {
            self.random.u8(..100)
        } else {
            u8::MAX
        };
        if fault < 4 {
            self.late.push(call);
        } else if fault < 8 {
            self.answer(&call);
        } else {
            let answer = self.answer(&call);
            drop(call.reply.send(answer));
        }
        if [0, 4, 8].contains(&fault) {
            self.change_leader();
        }
    }

    async fn run_for(&mut self, seconds: u64) {
        let end = Instant::now() + Duration::from_secs(seconds);
        let mut tick = Instant::now() + TICK;
        while tick <= end {
            tokio::select! {
                biased;
                Some(call) = self.calls.1.recv() => self.serve(call),
                () = &mut self.term => unreachable!(),
                () = sleep_until(tick) => {
                    tick += TICK;
                    self.check_members();
                    for call in Vec::from_iter(self.late.extract_if(.., |_| self.random.u8(..10) == 0)) {
                        let answer = self.answer(&call);
                        drop(call.reply.send(answer));
                    }
                    self.deliver_events();
                }
            }
        }
    }

    fn reason(&self) -> &str {
        let is_current =
            self.pool["status"]["observedGeneration"] == self.pool["metadata"]["generation"];
        self.pool["status"]["conditions"][0]["reason"]
            .as_str()
            .filter(|_| is_current)
            .unwrap_or_default()
    }

    fn as_an_admin(&mut self) {
        let number = self.random.i32(50..53);
        let is_paused = self.pool["spec"]["rollout"]["paused"] == true;
        match self.random.u8(..10) {
            choice if choice == 0 || is_paused => {
                self.edit(json!({"spec": {"rollout": {"paused": !is_paused}}}))
            }
            1 | 7 => self.set_kubelet(Some(number), Some(2)),
            2 => self.set_kubelet(Some(-1), None),
            3 => self.set_kubelet(None, None),
            4 => self.set_version(if self.members[0].host.installed.get() == OLD {
                NEW
            } else {
                OLD
            }),
            5 => {
                let taint = json!([{"key": "hard", "effect": "NoExecute"}]);
                let taints = self.pool["spec"]["taints"].is_null().then_some(taint);
                self.edit(json!({"spec": {"taints": taints}}));
            }
            6 => self.edit(json!({"metadata": {"annotations": {RETRY: number.to_string()}}})),
            _ => self.set_kubelet(Some(number), None),
        }
    }

    /// Most faults strike where the rollout is.
    async fn as_a_fault(&mut self) {
        let turns = self.pool["status"]["rollout"].to_string();
        let mut targets = Vec::from_iter(self.members.iter().filter(|it| turns.contains(&it.name)));
        targets.extend(self.random.choice(self.members));
        let member = self.random.choice(targets).unwrap();
        let host = &member.host;
        let until = Instant::now() + Duration::from_secs(self.random.u64(1..30));
        match self.random.u8(..24) {
            0..4 => member.kill.notify_one(),
            4..7 => member.writes_left.set(Some(self.random.usize(..8))),
            7..10 => drop(self.deaf_until.insert(member.name.clone(), until)),
            10..12 => drop(self.deaf_until.insert("gpu".to_owned(), until)),
            12..14 => self.change_leader(),
            // It fails once it has a turn, which is most often beside others.
            14..16 => {
                let first_to_follow = self.members[1..=self.places].iter();
                let waiting =
                    Vec::from_iter(first_to_follow.filter(|it| !turns.contains(&it.name)));
                self.random
                    .choice(waiting)
                    .inspect(|it| it.host.failing_starts.set(1));
            }
            16 => host.cluster.objects().delete_node(),
            17 if member.driver.is_ready() => {
                member.driver.boot();
                host.cluster.objects().patch_node(&json!({}));
            }
            _ => member.get_a_pod(),
        }
        for member in self
            .members
            .iter()
            .filter(|it| it.node().is_none() && !it.is_changing())
        {
            if member.host.last_version() == member.host.installed.get() && self.random.u8(..4) == 0
            {
                member.host.failing_starts.set(0);
                member.host.restart().await;
            }
        }
    }

    async fn play(&mut self, steps: usize) {
        for _ in 0..steps {
            let is_halted = self.reason() == "Halted";
            let stands_still = !["RollingOut", "WaitingForVerdicts", ""].contains(&self.reason())
                && !self.members.iter().any(Member::is_changing);
            // An admin restarts daemons before touching a halted pool.
            if is_halted && stands_still && self.random.bool() {
                self.members.iter().for_each(|it| it.kill.notify_one());
                self.run_for(20).await;
            }
            if self.random.u8(..if stands_still { 2 } else { 30 }) == 0 {
                self.as_an_admin();
            }
            self.as_a_fault().await;
            let seconds = self.random.u64(1..16);
            self.run_for(seconds).await;
        }
    }

    async fn assert_that_it_settles(&mut self) {
        self.has_faults = false;
        self.set_kubelet(Some(60), None);
        self.edit(json!({"spec": {"rollout": {"paused": false}}}));
        for member in self.members {
            member.writes_left.set(None);
            member.host.failing_starts.set(0);
        }
        for _ in 0..1000 {
            self.run_for(5).await;
            for member in self
                .members
                .iter()
                .filter(|it| it.node().is_none() && !it.is_changing())
            {
                member.host.restart().await;
            }
            if self.reason() == "Updated" && self.members.iter().all(|it| it.node().is_some()) {
                break;
            }
        }
        self.run_for(90).await;
        let writes = self.writes;
        self.run_for(330).await;
        assert!(
            self.reason() == "Updated" && self.writes == writes,
            "the pool has not settled: {:#}",
            self.pool["status"]
        );
        self.members
            .iter()
            .for_each(|member| self.assert_updated(member));
        assert!(!self.members.iter().any(Member::is_starting));
    }
}

#[expect(clippy::print_stderr, reason = "a failure shows its seed")]
async fn simulate(seed: u64, count: usize, steps: usize) -> Seen {
    let seed = seed + std::env::var("NODEREG_SEED").map_or(0, |it| it.parse::<u64>().unwrap() << 8);
    eprintln!("seed {seed}");
    START.set(Some(Instant::now()));
    let members = join_all((0..count).map(Member::joined)).await;
    members.iter().for_each(Member::get_a_pod);
    let mut simulation = Simulation::new(&members, seed);
    let daemons = join_all(members.iter().map(|it| it.run_daemon().boxed_local()));
    let story = async {
        simulation.play(steps).await;
        simulation.assert_that_it_settles().await;
    };
    tokio::select! {
        biased;
        _ = daemons => unreachable!(),
        () = story => simulation.seen,
    }
}

#[tokio::test(start_paused = true)]
async fn dozens_of_members_keep_every_promise_of_a_rollout_and_settle() {
    let seen = simulate(0, 24, 30).await;
    assert!(seen.most_at_once > 1 && seen.updates > 0, "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_few_members_do_so_under_many_more_faults() {
    let seen = [simulate(1, 6, 80).await, simulate(2, 6, 80).await];
    assert!(
        seen.iter().any(|it| it.rollbacks > 0 && it.starts > 0),
        "{seen:?}"
    );
}

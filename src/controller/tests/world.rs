//! One pool and its Nodes, whose daemons the test plays.

use k8s_openapi::jiff::SignedDuration;

use super::*;
use crate::api::member::Offer;
use crate::api::node_pool::RETRY;
use crate::api::pool_status::NodePoolStatus;
use crate::api::{CONDITION, REPORT};
use crate::controller::rollout::{self, Evidence, Halt, Member, Stakes};
use crate::controller::status;
use crate::model::pool::PoolSettings;

/// Each step plans from the stored objects alone, as a new leader would.
pub struct World {
    pub spec: Value,
    pub retry: Option<&'static str>,
    pub profile: NodeConfigView,
    pub halt: Option<Halt>,
    pub status: NodePoolStatus,
    /// A Node that is null has been deleted.
    pub nodes: Vec<Value>,
    pub pods: Vec<Vec<Value>>,
    pub drivers: Vec<String>,
    pub templates: std::collections::BTreeMap<String, Option<crate::cluster::pods::Pod>>,
    pub role: Role,
    /// The nodes that accept each change as soon as it is offered.
    pub accepting: Vec<usize>,
    pub evictions: Vec<String>,
    now: Timestamp,
}

impl World {
    /// Its nodes have `restart.policy: Automatic`, and the pool has no soak unless `spec` gives it one.
    pub fn new(count: usize, spec: Value) -> Self {
        let node = |number: usize| {
            json!({
                "metadata": {"name": format!("n{number}"), "labels": {}, "annotations": {}},
                "spec": {"taints": []},
                "status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": CONDITION, "status": "False"}]},
            })
        };
        let mut world = Self {
            spec,
            retry: None,
            profile: NodeConfigView::Absent,
            halt: None,
            status: NodePoolStatus::default(),
            nodes: (0..count).map(node).collect(),
            pods: vec![Vec::new(); count],
            drivers: Vec::new(),
            templates: Default::default(),
            role: Role::Listed,
            accepting: (0..count).collect(),
            evictions: Vec::new(),
            now: Timestamp::from_second(1_800_000_000).unwrap(),
        };
        let report = json!({"automatic": true, "applied": PoolSettings::default().revision(), "kubeletVersion": "1.33.4"});
        for number in 0..count {
            world.report(number, report.clone());
        }
        world
    }

    /// Plans and patches until there is nothing left to write.
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..10 {
            let before = (self.nodes.clone(), self.status.clone());
            self.plan();
            for number in self.accepting.clone() {
                self.judge(number, Value::Null);
            }
            if before == (self.nodes.clone(), self.status.clone()) {
                return self;
            }
        }
        panic!("the controller keeps writing: {:#?}", self.status);
    }

    fn plan(&mut self) {
        let mut spec = json!({"rollout": {"soak": "0"}});
        json_patch::merge(&mut spec, &self.spec);
        let mut object = pool("gpu", spec);
        object.metadata.annotations = self.retry.map(|it| [(RETRY.into(), it.into())].into());
        object.status = Some(self.status.clone());
        let mut pool = Pool::of(&object, self.profile.clone()).unwrap();
        pool.halt = self.halt.clone();
        let member = |(node, pods): (&Value, &Vec<Value>)| {
            let mut member = Member::new(&pool, Arc::new(parse(node.clone())), self.role);
            member.stakes = Stakes::of(&member.node, &member.changes, parse(json!(pods))).0;
            if let Some(startup) = member.needs_evidence(self.now) {
                let evidence = Evidence {
                    pods: parse(json!(pods)),
                    drivers: self.drivers.clone(),
                    templates: self.templates.clone(),
                };
                member.awaited = evidence.awaited(startup, &member.node, self.now);
            }
            member
        };
        let present = self
            .nodes
            .iter()
            .zip(&self.pods)
            .filter(|(node, _)| !node.is_null());
        let plan = rollout::plan(
            &pool,
            &Vec::from_iter(present.map(member)),
            &self.status.rollout,
            self.now,
        );
        for (name, patch) in plan.patches {
            json_patch::merge(&mut self.nodes[name[1..].parse::<usize>().unwrap()], &patch);
        }
        self.evictions = plan.evictions;
        self.status = status::of(&object, plan.progress, self.now);
    }

    pub fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.settle()
    }

    /// The reason of `Progressing`, or of the halt.
    pub fn reason(&self) -> &str {
        let [_, progressing, halted, _] = &self.status.conditions[..] else {
            panic!()
        };
        if halted.status == "True" {
            &halted.reason
        } else {
            &progressing.reason
        }
    }

    pub fn message(&self) -> &str {
        &self.status.conditions[1].message
    }

    /// The nodes whose Node shows a turn.
    pub fn turns(&self) -> Vec<usize> {
        Vec::from_iter((0..self.nodes.len()).filter(|number| self.label(*number, TURN).is_string()))
    }

    pub fn offer(&self, number: usize) -> Offer {
        let offer = &self.nodes[number]["metadata"]["annotations"][OFFER];
        serde_json::from_str(offer.as_str().unwrap_or("{}")).unwrap()
    }

    pub fn is_invited(&self, number: usize) -> bool {
        self.offer(number).settings.is_some() && !self.offer(number).preview
    }

    fn whole_report(&self, number: usize) -> Value {
        let text = self.nodes[number]["metadata"]["annotations"][REPORT].as_str();
        serde_json::from_str(text.unwrap_or(r#"{"version": "1"}"#)).unwrap()
    }

    pub fn report(&mut self, number: usize, pool: Value) -> &mut Self {
        self.say(number, json!({"pool": pool}))
    }

    pub fn say(&mut self, number: usize, news: Value) -> &mut Self {
        let mut report = self.whole_report(number);
        json_patch::merge(&mut report, &news);
        self.nodes[number]["metadata"]["annotations"][REPORT] = report.to_string().into();
        self
    }

    /// Answers an offer that is new to the node, unless the node is busy with another.
    pub fn judge(&mut self, number: usize, failure: Value) {
        let (offer, known) = (self.offer(number), self.whole_report(number)["pool"].take());
        let is_new = known["offered"] != json!(offer.revision())
            || known["verdict"]["terms"] != json!(offer.terms);
        if is_new && known["inTurn"] != true && known.is_object() {
            let answer = json!({"offered": offer.revision(), "verdict": {"terms": offer.terms}, "failure": failure, "restarted": null});
            self.report(number, answer);
        }
    }

    pub fn begin(&mut self, number: usize) -> &mut Self {
        self.report(number, json!({"inTurn": true})).settle()
    }

    pub fn succeed(&mut self, number: usize) -> &mut Self {
        let offer = self.offer(number);
        let version = offer
            .kubelet_version
            .map_or("1.33.4".to_owned(), |it| it.to_string());
        let report = json!({"applied": offer.settings.unwrap().revision(), "kubeletVersion": version, "restarted": true, "inTurn": null, "failure": null});
        self.report(number, report).settle()
    }

    pub fn fail(&mut self, number: usize, reason: &str) -> &mut Self {
        self.report(
            number,
            json!({"failure": {"reason": reason, "message": "no\nway"}}),
        )
        .settle()
    }

    pub fn set_ready(&mut self, number: usize, status: &str) -> &mut Self {
        self.nodes[number]["status"]["conditions"][0]["status"] = status.into();
        self
    }

    pub fn stop_daemon(&mut self, number: usize) -> &mut Self {
        self.nodes[number]["status"]["conditions"][1]["status"] = "Unknown".into();
        self
    }

    pub fn run_pod(&mut self, number: usize, owner: &str, spec: Value) {
        let owner = json!({"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "o", "controller": true});
        let metadata =
            json!({"namespace": "db", "name": format!("p{number}"), "ownerReferences": [owner]});
        self.pods[number].push(json!({"metadata": metadata, "spec": spec}));
    }

    pub fn label(&self, number: usize, key: &str) -> &Value {
        &self.nodes[number]["metadata"]["labels"][key]
    }

    pub fn taints(&self, number: usize) -> Vec<&str> {
        let taints = self.nodes[number]["spec"]["taints"].as_array().unwrap();
        Vec::from_iter(taints.iter().map(|taint| taint["key"].as_str().unwrap()))
    }
}

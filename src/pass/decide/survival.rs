//! Pure: whether the pods that ran before a restart have come through it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::change::Tolerance;
use crate::cluster::pods::{Lifetime, Pod};
use crate::host::cri::pods::{Container, Exit, RuntimePod};

/// The kubelet forgets a container's crashes once it has run for this long.
const STEADY: SignedDuration = SignedDuration::from_mins(10);
/// The exit codes of SIGKILL and SIGTERM, with which the kubelet stops a container.
const SIGNALLED: [i32; 2] = [137, 143];

/// The node's pods before the restart.
pub struct Before<'a> {
    pub at: Timestamp,
    pub in_runtime: &'a [RuntimePod],
    /// Empty if the API server was not asked.
    pub in_api: &'a [Pod],
    pub tolerance: &'a Tolerance,
    pub last_rollback: Option<Timestamp>,
}

/// A container that ran before the restart, and no longer does.
pub struct Ended<'a> {
    pub pod: &'a RuntimePod,
    pub container: &'a Container,
    /// The kubelet has started another in its place.
    pub is_replaced: bool,
    /// One of its name runs in a pod of that name. A static pod may have a new ID under a new kubelet.
    pub runs_again: bool,
    /// Its own ID. If the runtime has removed it, that of a successor which has ended too.
    pub last_ended: String,
    /// How that one ended, if the runtime still knows.
    pub exit: Option<Exit>,
}

impl<'a> Before<'a> {
    /// The caller asks the runtime for each one's exit.
    pub fn ended(&self, now: &[RuntimePod]) -> Vec<Ended<'a>> {
        let mut ended = Vec::new();
        for pod in self.in_runtime.iter().filter(|pod| !pod.is_canary()) {
            let present = now.iter().find(|it| it.id == pod.id);
            let present = present.map_or(&[][..], |it| &it.containers);
            for container in pod.containers.iter().filter(|it| it.is_running) {
                if !present
                    .iter()
                    .any(|it| it.id == container.id && it.is_running)
                {
                    let is_replaced = present
                        .iter()
                        .any(|it| it.name == container.name && it.attempt > container.attempt);
                    let has_ended = |it: &&Container| {
                        it.name == container.name
                            && !it.is_running
                            && it.attempt >= container.attempt
                    };
                    let last_ended = present.iter().filter(has_ended).min_by_key(|it| it.attempt);
                    ended.push(Ended {
                        last_ended: last_ended.unwrap_or(container).id.clone(),
                        pod,
                        container,
                        is_replaced,
                        runs_again: now
                            .iter()
                            .any(|it| it.name == pod.name && it.runs(&container.name)),
                        exit: None,
                    });
                }
            }
        }
        ended
    }

    /// Whether the change is to blame. `now` is what the API server has, if it answers.
    pub fn is_stopped(&self, ended: &Ended<'_>, now: Option<&[Pod]>) -> bool {
        let Ended { pod, container, .. } = ended;
        let is_tolerated = self.tolerance.lost_pods.contains(&pod.id)
            || self.tolerance.restarts && pod.stays_through_a_drain();
        if is_tolerated || self.has_crashed(ended) {
            return false;
        }
        let code = ended.exit.as_ref().map(|exit| exit.code);
        let was_signalled = code.is_some_and(|code| SIGNALLED.contains(&code));
        let is_meant_to_end =
            |pod: &Pod| pod.metadata.deletion_timestamp.is_some() || pod.is_past_its_deadline();
        let was_known = find(self.in_api, &pod.id);
        // A static pod runs even if the API server has refused its mirror.
        let is_known = now.filter(|_| !pod.is_static || was_known.is_some());
        match is_known.map(|now| find(now, &pod.id)) {
            // The containers of a deleted pod are removed, and one that has done its work is not replaced.
            None => was_signalled || ended.is_replaced && code == Some(0),
            Some(None) => false,
            Some(Some(now)) if is_meant_to_end(now) => false,
            Some(Some(now)) => match now.lifetime_of(&container.name) {
                Lifetime::Endless => true,
                Lifetime::Completes => was_signalled,
                Lifetime::Sidecar => false,
            },
        }
    }

    /// Whether it has ended by itself, as such a container does.
    pub fn has_crashed(&self, ended: &Ended<'_>) -> bool {
        let Ended {
            pod,
            container,
            exit,
            ..
        } = ended;
        let is_young = self.at.duration_since(container.created) < STEADY;
        let in_api = find(self.in_api, &pod.id);
        let last_code = in_api.and_then(|pod| pod.last_exit_code(&container.name));
        let code = exit.as_ref().map(|exit| exit.code);
        if exit.as_ref().is_some_and(|exit| exit.reason == "OOMKilled") {
            return true;
        }
        // A container that the kubelet stops exits cleanly, or by the signal.
        if code.is_some_and(|code| code != 0 && !SIGNALLED.contains(&code)) {
            return is_young || last_code == code;
        }
        // The last attempt at a harmful change has left its victims young, and restarted.
        let may_be_a_victim = self
            .last_rollback
            .is_some_and(|time| self.at.duration_since(time) < STEADY)
            && in_api.is_none_or(Pod::is_ready);
        let ends_as_before = last_code.zip(code).is_none_or(|(last, code)| last == code);
        is_young && container.attempt > 0 && ends_as_before && !may_be_a_victim
    }

    /// Whether it is a static pod's, which was allowed to stop and has yet to come back. That may be
    /// the API server itself, so only the runtime can tell.
    pub fn is_awaited(&self, ended: &Ended<'_>) -> bool {
        let Ended {
            pod, runs_again, ..
        } = ended;
        let is_given_up = self.tolerance.lost_pods.contains(&pod.id);
        self.tolerance.restarts
            && pod.is_static
            && !runs_again
            && !is_given_up
            && !self.has_crashed(ended)
    }

    /// Whether this version of a pod shows that the restart has cost it.
    pub fn is_lost(&self, pod: &Pod) -> bool {
        let may_be_replaced = self.tolerance.restarts && pod.stays_through_a_drain();
        let ran = find(self.in_api, &pod.id()).is_some_and(|it| it.status.phase == "Running");
        pod.is_rejected()
            && ran
            && !may_be_replaced
            && !self.tolerance.lost_pods.contains(&pod.id())
    }

    /// The pods that were Ready, and are not yet again. `rejected` has the IDs of all that the kubelet has rejected.
    pub fn unready(
        &self,
        now: &[Pod],
        ended: &[Ended<'_>],
        rejected: &BTreeSet<String>,
    ) -> Vec<String> {
        let ended_by_itself = |pod: &Pod| {
            let mut own = ended.iter().filter(|it| it.pod.id == pod.id());
            own.any(|it| {
                self.has_crashed(it) || pod.lifetime_of(&it.container.name) != Lifetime::Endless
            })
        };
        // A static pod that was started again has another mirror, and the old one still shows Ready.
        let lacks_a_ready_mirror = |pod: &Pod| {
            let mirror = now
                .iter()
                .find(|it| it.name() == pod.name() && it.is_ready());
            let mut own = ended
                .iter()
                .filter(|it| it.pod.is_static && it.pod.id == pod.id());
            own.any(|it| {
                let start = mirror.and_then(|mirror| mirror.start_of(&it.container.name));
                start.is_none_or(|start| start.as_second() < self.at.as_second())
            })
        };
        let is_unready = |pod: &&Pod| {
            if rejected.contains(&pod.id()) {
                let owner = |pod: &Pod| pod.controller().map(|it| it.uid.clone());
                !now.iter()
                    .any(|other| other.is_ready() && owner(other) == owner(pod))
            } else {
                let shows_unready =
                    find(now, &pod.id()).is_some_and(|it| it.is_live() && !it.is_ready());
                (shows_unready || lacks_a_ready_mirror(pod)) && !ended_by_itself(pod)
            }
        };
        let counts = |pod: &&Pod| {
            pod.is_ready() && self.was_steady(pod) && !self.tolerance.lost_pods.contains(&pod.id())
        };
        self.in_api
            .iter()
            .filter(counts)
            .filter(is_unready)
            .map(Pod::name)
            .collect()
    }

    /// The API server learns of a crash a moment after the runtime.
    fn was_steady(&self, pod: &Pod) -> bool {
        let mut same = self.in_runtime.iter().filter(|it| it.id == pod.id());
        same.all(|it| {
            it.containers
                .iter()
                .all(|own| it.runs(&own.name) || pod.lifetime_of(&own.name) != Lifetime::Endless)
        })
    }
}

fn find<'a>(pods: &'a [Pod], id: &str) -> Option<&'a Pod> {
    pods.iter().find(|pod| pod.id() == id)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const OLD: i64 = 3600;
    const YOUNG: i64 = 5;

    fn pod(patch: Value) -> Pod {
        let ready = json!({"type": "Ready", "status": "True"});
        let mut pod = json!({"metadata": {"namespace": "n", "name": "p", "uid": "p"}, "status": {"phase": "Running", "conditions": [ready]}});
        json_patch::merge(&mut pod, &patch);
        serde_json::from_value(pod).unwrap()
    }

    fn in_runtime(age: i64, attempt: u32) -> [RuntimePod; 1] {
        let created = Timestamp::from_second(-age).unwrap();
        let container = Container {
            id: format!("c{attempt}"),
            name: "c".into(),
            attempt,
            created,
            is_running: true,
        };
        [RuntimePod {
            id: "p".into(),
            containers: vec![container],
            ..RuntimePod::default()
        }]
    }

    /// The pod is `before` and then `after` in the API, and its container is replaced after `code`.
    fn is_blamed(ran: &[RuntimePod], code: i32, before: Value, after: Option<&[Pod]>) -> bool {
        let before = Before {
            at: Timestamp::UNIX_EPOCH,
            in_runtime: ran,
            in_api: &[pod(before)],
            tolerance: &Tolerance::default(),
            last_rollback: None,
        };
        assert!(before.ended(ran).is_empty());
        let mut ended = before.ended(&in_runtime(0, 9)).remove(0);
        ended.exit = Some(Exit {
            code,
            reason: String::new(),
        });
        before.is_stopped(&ended, after)
    }

    #[test]
    fn a_container_is_blamed_on_the_change_unless_it_has_a_reason_of_its_own() {
        let plain = || json!({});
        let job = || json!({"spec": {"restartPolicy": "Never"}});
        let sidecar = json!({"spec": {"restartPolicy": "Never", "initContainers": [{"name": "c", "restartPolicy": "Always"}]}});
        let crashed = |code: i32| json!({"status": {"containerStatuses": [{"name": "c", "lastState": {"terminated": {"exitCode": code}}}]}});
        for (age, attempt, code, before, expected) in [
            (OLD, 0, 0, plain(), true),
            (OLD, 0, 1, plain(), true),
            (YOUNG, 0, 0, plain(), true),
            (YOUNG, 0, 137, plain(), true),
            (YOUNG, 0, 1, plain(), false),
            (YOUNG, 3, 137, crashed(137), false),
            (YOUNG, 1, 137, crashed(255), true),
            (OLD, 3, 0, crashed(0), true),
            (OLD, 3, 2, crashed(2), false),
            (OLD, 3, 2, crashed(1), true),
            (OLD, 3, 137, crashed(137), true),
            (OLD, 0, 0, job(), false),
            (OLD, 0, 1, job(), false),
            (OLD, 0, 143, job(), true),
            (OLD, 0, 143, sidecar, false),
        ] {
            let blamed = is_blamed(
                &in_runtime(age, attempt),
                code,
                before.clone(),
                Some(&[pod(before.clone())]),
            );
            assert_eq!(blamed, expected, "{age} {attempt} {code} {before}");
        }
    }

    #[test]
    fn a_second_attempt_excuses_no_victim_of_the_first_and_a_static_pod_must_come_back() {
        let (mut ran, in_api) = (in_runtime(YOUNG, 2), [pod(json!({}))]);
        ran[0].is_static = true;
        let drained = Tolerance {
            restarts: true,
            ..Tolerance::default()
        };
        let before = |tolerance, last_rollback| Before {
            at: Timestamp::UNIX_EPOCH,
            in_runtime: &ran,
            in_api: &in_api,
            tolerance,
            last_rollback,
        };
        let (strict, lately) = (Tolerance::default(), Timestamp::from_second(-YOUNG).ok());
        let is_stopped =
            |before: Before<'_>| before.is_stopped(&before.ended(&[])[0], Some(&in_api));
        assert!(is_stopped(before(&strict, lately)) && !is_stopped(before(&strict, None)));
        let before = before(&drained, lately);
        let is_awaited = |now: &[RuntimePod]| before.is_awaited(&before.ended(now)[0]);
        assert!(is_awaited(&[]) && !is_awaited(&in_runtime(0, 3)));
    }

    #[test]
    fn a_static_pod_that_was_started_again_is_ready_only_once_its_new_mirror_is() {
        let mirror = |uid: &str, ready: &str, second: i64| {
            let running = json!({"startedAt": Timestamp::from_second(second).unwrap()});
            let containers = json!([{"name": "c", "state": {"running": running}}]);
            let conditions = json!([{"type": "Ready", "status": ready}]);
            pod(
                json!({"metadata": {"uid": uid}, "status": {"conditions": conditions, "containerStatuses": containers}}),
            )
        };
        let mut ran = in_runtime(OLD, 0);
        ran[0].is_static = true;
        let before = Before {
            at: Timestamp::from_millisecond(500).unwrap(),
            in_runtime: &ran,
            in_api: &[mirror("p", "True", -OLD)],
            tolerance: &Tolerance::default(),
            last_rollback: None,
        };
        let unready = |now: &[Pod]| before.unready(now, &before.ended(&[]), &BTreeSet::new());

        assert_eq!(unready(before.in_api), ["n/p"]);
        assert_eq!(unready(&[]), ["n/p"]);
        assert_eq!(unready(&[mirror("new", "False", 0)]), ["n/p"]);
        assert!(unready(&[mirror("new", "True", 0)]).is_empty());
    }

    #[test]
    fn a_container_that_the_runtime_has_removed_is_judged_by_its_successor() {
        let (ran, mut now) = (in_runtime(YOUNG, 0), in_runtime(0, 1));
        let before = Before {
            at: Timestamp::UNIX_EPOCH,
            in_runtime: &ran,
            in_api: &[],
            tolerance: &Tolerance::default(),
            last_rollback: None,
        };
        assert_eq!(before.ended(&now)[0].last_ended, "c0");
        now[0].containers[0].is_running = false;
        assert_eq!(before.ended(&now)[0].last_ended, "c1");
    }

    #[test]
    fn a_deletion_excuses_a_stop_and_without_the_api_server_the_exit_decides() {
        let ran = in_runtime(OLD, 0);
        let deleted = pod(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
        let expired = pod(json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}}));
        for after in [&[][..], &[deleted], &[expired]] {
            assert!(!is_blamed(&ran, 137, json!({}), Some(after)));
            let gone_already = json!({"metadata": {"uid": "other"}});
            assert!(!is_blamed(&ran, 137, gone_already, Some(after)));
        }
        assert_eq!(
            [137, 0, 1].map(|code| is_blamed(&ran, code, json!({}), None)),
            [true, true, false]
        );
    }

    #[test]
    fn a_pod_that_stays_through_a_drain_may_be_replaced_by_one_that_is_ready() {
        let owned = |uid: &str, status: Value| {
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
            pod(json!({"metadata": {"uid": uid, "ownerReferences": [owner]}, "status": status}))
        };
        let rejected = owned("p", json!({"phase": "Failed", "reason": "OutOfcpu"}));
        let ran = [owned("p", json!({}))];
        let [strict, drained] = [false, true].map(|restarts| Tolerance {
            restarts,
            ..Tolerance::default()
        });
        let before = |tolerance| Before {
            at: Timestamp::UNIX_EPOCH,
            in_runtime: &[],
            in_api: &ran,
            tolerance,
            last_rollback: None,
        };
        assert!(before(&strict).is_lost(&rejected) && !before(&drained).is_lost(&rejected));
        let unready = |now: Pod| before(&drained).unready(&[now], &[], &["p".to_owned()].into());
        assert_eq!(unready(owned("next", json!({"conditions": []}))), ["n/p"]);
        assert!(unready(owned("next", json!({}))).is_empty());
    }

    #[test]
    fn a_pod_must_be_ready_again_unless_it_has_gone_or_was_crashing() {
        let not_ready = [pod(json!({"status": {"conditions": []}}))];
        let unready = |ran: &[RuntimePod], still: &[RuntimePod], now: &[Pod]| {
            let before = Before {
                at: Timestamp::UNIX_EPOCH,
                in_runtime: ran,
                in_api: &[pod(json!({}))],
                tolerance: &Tolerance::default(),
                last_rollback: None,
            };
            before
                .unready(now, &before.ended(still), &BTreeSet::new())
                .len()
        };
        let (steady, looping, mut down) =
            (in_runtime(OLD, 0), in_runtime(YOUNG, 2), in_runtime(OLD, 0));
        down[0].containers[0].is_running = false;
        assert_eq!(unready(&steady, &steady, &not_ready), 1);
        assert_eq!(unready(&steady, &steady, &[]), 0);
        assert_eq!(unready(&looping, &[], &not_ready), 0);
        assert_eq!(unready(&down, &down, &not_ready), 0);
    }
}

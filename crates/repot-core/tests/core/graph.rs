//! The scheduler of an upgrade, on written and on random graphs.

use std::collections::{BTreeMap, BTreeSet};

use repot_api::upgrade::{OnFailure, StepState, UpgradePhase, UpgradeSpec, UpgradeStatus};
use repot_api::{Name, Span, Time};
use repot_core::graph::health::{self, Health};
use repot_core::graph::{Call, Graph, Order, Report, Scheduler, objects};
use serde_json::{Value, json};

/// What a step does when it is looked at.
#[derive(Clone, Copy, Default)]
struct Script {
    seconds: u64,
    passing_errors: u32,
    fails: bool,
}

struct Bench {
    graph: Graph,
    generation: i64,
    scheduler: Scheduler,
    stored: UpgradeStatus,
    now: Time,
    scripts: BTreeMap<Name, Script>,
    out: Vec<(Name, Call)>,
    /// Each start that has acted.
    starts: BTreeSet<(Name, Time)>,
}

fn spec(mut spec: Value) -> UpgradeSpec {
    for step in spec["steps"].as_array_mut().unwrap().iter_mut().filter(|step| step["approval"].is_null()) {
        step["manifests"] = json!({"inline": "text"});
    }
    serde_json::from_value(spec).unwrap()
}

impl Bench {
    fn new(given: Value, scripts: impl IntoIterator<Item = (Name, Script)>) -> Self {
        let (graph, scheduler) = (Graph::new("up", spec(given)).unwrap(), Scheduler::resume(UpgradeStatus::default()));
        let (stored, out, starts) = Default::default();
        Self {
            graph,
            generation: 1,
            scheduler,
            stored,
            now: Time(0),
            scripts: scripts.into_iter().collect(),
            out,
            starts,
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut UpgradeSpec)) {
        let mut spec = self.graph.spec.clone();
        edit(&mut spec);
        (self.graph, self.generation) = (Graph::new("up", spec).unwrap(), self.generation + 1);
    }

    fn crash(&mut self) {
        self.scheduler = Scheduler::resume(serde_json::from_value(json!(self.stored)).unwrap());
        self.out.clear();
    }

    fn answer(&mut self) {
        for (name, call) in std::mem::take(&mut self.out) {
            let script = self.scripts.entry(name.clone()).or_default();
            let report = match call.order {
                Order::Advance if script.passing_errors > 0 => {
                    script.passing_errors -= 1;
                    Report::Passing("busy".into())
                }
                Order::Advance if self.now - call.started < Span::seconds(script.seconds) => {
                    Report::Waiting("rolling".into(), vec![])
                }
                Order::Advance if script.fails => Report::Failed(format!("{name} broke")),
                _ => Report::Finished(StepState::Done, String::new()),
            };
            self.scheduler.report(&name, &call, report, self.now);
        }
    }

    fn turn(&mut self) {
        self.answer();
        self.stored = self.scheduler.advance(&self.graph, self.generation, self.now).clone();
        let (calls, wake) = self.scheduler.calls(&self.graph, self.now);
        let steps = &self.stored.steps;
        assert!(steps.iter().filter(|it| it.state.is_under_way()).count() <= self.graph.spec.max_parallel());
        for call in calls {
            let name = steps[call.step].name.clone();
            assert!(steps[call.step].state.is_under_way(), "{name} acts unrecorded");
            if self.starts.insert((name.clone(), call.started)) {
                let is_finished = |before: &usize| steps[*before].state.is_finished();
                assert!(self.graph.ancestors(call.step).iter().all(is_finished), "{name} starts early");
            }
            self.out.push((name, call));
        }
        self.now = if self.out.is_empty() { wake.unwrap_or(self.now) } else { self.now + Span::millis(1) };
    }

    fn run(&mut self) -> UpgradePhase {
        for _ in 0..20_000 {
            self.turn();
            if self.stored.phase.has_ended() {
                break;
            }
        }
        self.stored.phase
    }

    fn states(&self) -> String {
        self.stored.steps.iter().map(|step| step.state.to_string()).collect::<Vec<_>>().join(" ")
    }

    fn starts_of(&self, name: &str) -> usize {
        self.starts.iter().filter(|(own, _)| own == name).count()
    }
}

fn takes(name: &str, seconds: u64) -> (Name, Script) {
    (name.into(), Script { seconds, ..Script::default() })
}

fn breaks(name: &str) -> (Name, Script) {
    (name.into(), Script { fails: true, ..Script::default() })
}

#[test]
fn a_step_waits_for_its_own_dependencies_only() {
    let steps = json!([{"name": "slow"}, {"name": "one"}, {"name": "two", "after": ["one"]}, {"name": "last", "after": ["slow", "two"]}]);
    let mut bench = Bench::new(json!({"steps": steps}), [takes("slow", 8), takes("one", 2), takes("two", 2)]);
    assert_eq!(bench.run(), UpgradePhase::Done);
    let starts: Vec<i64> = bench.stored.steps.iter().map(|step| step.started_at.unwrap().0 / 1000).collect();
    assert_eq!((starts, bench.graph.critical_path(&[8, 2, 2, 1])), (vec![0, 0, 2, 8], (vec![0, 3], 9)));
}

#[test]
fn after_a_failure_stop_lets_steps_finish_and_continue_lets_other_branches_go_on() {
    for (policy, states) in [("Stop", "Failed Pending Done Pending"), ("Continue", "Failed Pending Done Done")] {
        let steps = json!([{"name": "bad", "onFailure": policy}, {"name": "child", "after": ["bad"]}, {"name": "other"}, {"name": "next", "after": ["other"]}]);
        let mut bench = Bench::new(json!({"steps": steps}), [breaks("bad"), takes("other", 5)]);
        assert_eq!((bench.run(), bench.states().as_str()), (UpgradePhase::Failed, states));
        assert_eq!(bench.stored.steps[0].last_error.as_deref(), Some("bad broke"));
        bench.scripts.clear();
        bench.crash();
        assert_eq!(bench.run(), UpgradePhase::Failed);
        bench.edit(|spec| spec.retries += 1);
        assert_eq!((bench.run(), bench.starts_of("bad"), bench.starts_of("other")), (UpgradePhase::Done, 2, 1));
    }
}

#[test]
fn a_timeout_covers_all_attempts_and_names_the_last_error() {
    let script = Script { passing_errors: 99, ..Script::default() };
    let mut bench = Bench::new(json!({"steps": [{"name": "a", "timeout": "10s"}]}), [("a".into(), script)]);
    assert_eq!(bench.run(), UpgradePhase::Failed);
    let step = &bench.stored.steps[0];
    assert_eq!((step.finished_at.unwrap().0 / 1000, step.attempts), (10, 7));
    assert_eq!(step.last_error.as_deref(), Some("it timed out after 10s: busy"));
}

#[test]
fn a_step_that_finished_while_nobody_looked_is_not_timed_out() {
    let mut bench = Bench::new(json!({"steps": [{"name": "a", "timeout": "10s"}]}), [takes("a", 5)]);
    bench.turn();
    bench.crash();
    bench.now = bench.now + Span::minutes(600);
    assert_eq!(bench.run(), UpgradePhase::Done);
}

#[test]
fn an_edited_step_runs_again_and_holds_up_what_is_still_to_come() {
    let steps = json!([{"name": "a"}, {"name": "b", "after": ["a"]}, {"name": "c", "after": ["b"]}]);
    let mut bench = Bench::new(json!({"steps": steps}), [takes("a", 3), breaks("c")]);
    bench.run();
    bench.scripts.remove("c");
    bench.edit(|spec| {
        (spec.steps[0].version, spec.steps[1].timeout, spec.retries) = (Some("v2".into()), Some(Span::seconds(9)), 1);
    });
    assert_eq!((bench.run(), ["a", "b", "c"].map(|name| bench.starts_of(name))), (UpgradePhase::Done, [2, 1, 2]));
}

#[test]
fn a_pause_starts_nothing_and_an_abort_never_reports_success() {
    let mut bench = Bench::new(json!({"steps": [{"name": "a"}, {"name": "b", "after": ["a"]}]}), [takes("b", 60)]);
    bench.turn();
    bench.edit(|spec| spec.paused = true);
    assert_eq!((bench.run(), bench.states().as_str()), (UpgradePhase::Paused, "Done Pending"));
    bench.edit(|spec| spec.paused = false);
    bench.turn();
    bench.edit(|spec| spec.abort = true);
    assert_eq!((bench.run(), bench.states().as_str()), (UpgradePhase::Aborted, "Done Aborted"));
    bench.edit(|spec| spec.abort = false);
    assert_eq!((bench.run(), bench.starts_of("a")), (UpgradePhase::Done, 1));
}

#[test]
fn a_failure_is_not_hidden_behind_an_approval() {
    let steps = json!([{"name": "gate", "approval": {}}, {"name": "bad"}]);
    let mut bench = Bench::new(json!({"steps": steps}), [takes("gate", u64::from(u32::MAX)), breaks("bad")]);
    assert_eq!((bench.run(), bench.states().as_str()), (UpgradePhase::Failed, "Pending Failed"));
}

#[test]
fn on_random_graphs_with_failures_and_crashes_no_edge_is_broken_and_no_step_starts_twice() {
    for seed in 0..400 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (size, policy) = (dice.usize(1..25), if dice.bool() { OnFailure::Stop } else { OnFailure::Continue });
        let step = |index: usize| {
            let after: Vec<_> = (0..index).filter(|_| dice.u8(..6) == 0).map(|it| format!("s{it}")).collect();
            json!({"name": format!("s{index}"), "after": after, "onFailure": policy})
        };
        let mut steps: Vec<Value> = (0..size).map(step).collect();
        dice.shuffle(&mut steps);
        let script = |_| Script { seconds: dice.u64(..3), passing_errors: dice.u32(..3), fails: dice.u8(..12) == 0 };
        let scripts: Vec<_> = (0..size).map(|index| format!("s{index}").into()).zip((0..size).map(script)).collect();
        let mut bench = Bench::new(json!({"steps": steps, "maxParallel": dice.u32(1..9)}), scripts);
        while !bench.stored.phase.has_ended() {
            bench.turn();
            if dice.u8(..10) == 0 {
                // What is answered and not yet stored is lost.
                bench.answer();
                bench.crash();
            }
        }
        let (steps, fails) =
            (&bench.stored.steps, |step: usize| bench.scripts[&bench.graph.spec.steps[step].name].fails);
        assert_eq!(bench.stored.phase == UpgradePhase::Done, !(0..size).any(fails), "seed {seed}");
        for (index, step) in steps.iter().enumerate() {
            let is_cut_off = bench.graph.ancestors(index).into_iter().any(fails);
            let outcome = if fails(index) { StepState::Failed } else { StepState::Done };
            let may_be_left = is_cut_off || (policy == OnFailure::Stop && bench.starts_of(&step.name) == 0);
            assert_eq!(step.state, if may_be_left { StepState::Pending } else { outcome }, "seed {seed}");
            assert_eq!(bench.starts_of(&step.name), usize::from(!may_be_left), "seed {seed}");
        }
    }
}

#[test]
fn the_status_of_a_thousand_failed_steps_fits_in_a_mebibyte() {
    let name = |index: usize| format!("{index:063}");
    let steps: Vec<_> = (0..1000).map(|index| json!({"name": name(index), "onFailure": "Continue"})).collect();
    let mut bench = Bench::new(json!({"steps": steps, "maxParallel": 1000}), []);
    bench.turn();
    for (name, call) in std::mem::take(&mut bench.out) {
        bench.scheduler.report(&name, &call, Report::Failed("x".repeat(9000)), bench.now);
    }
    assert!(bench.run() == UpgradePhase::Failed && json!(bench.stored).to_string().len() < 1 << 20);
}

#[test]
fn a_fault_of_the_graph_is_named() {
    for (steps, expected) in [
        (
            json!([{"name": "tail", "after": ["egg"]}, {"name": "hen", "after": ["egg"]}, {"name": "egg", "after": ["hen"]}]),
            "spec.steps[2].after: the steps form a cycle, each after the next: egg -> hen -> egg",
        ),
        (
            json!([{"name": "a", "after": ["a"]}]),
            "spec.steps[0].after: the steps form a cycle, each after the next: a -> a",
        ),
        (json!([{"name": "a"}, {"name": "a"}]), "spec.steps[1].name: two steps are called `a`"),
        (
            json!([{"name": "proxy", "after": ["porxy"]}]),
            "spec.steps[0].after[0]: no step is called `porxy`; did you mean",
        ),
        (json!([]), "spec.steps: give 1 to"),
    ] {
        let error = Graph::new("up", spec(json!({"steps": steps}))).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn health_counts_only_at_the_new_generation() {
    let of = |kind: &str, status: Value| {
        let api = if kind == "Widget" { "example.test/v1" } else { "apps/v1" };
        health::of(
            &json!({"apiVersion": api, "kind": kind, "metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}),
        )
    };
    let rolled = |seen: i64, pods: i64| json!({"observedGeneration": seen, "replicas": pods, "updatedReplicas": 2, "availableReplicas": 2});
    let having = |kind: &str, status: &str| json!({"observedGeneration": 2, "conditions": [{"type": kind, "status": status, "reason": "ProgressDeadlineExceeded"}]});
    assert_eq!(
        [of("Deployment", rolled(2, 2)), of("Widget", json!(null)), of("Widget", having("Ready", "True"))],
        [const { Health::Current }; 3]
    );
    for health in [
        of("Deployment", rolled(1, 2)),
        of("Deployment", rolled(2, 3)),
        of("DaemonSet", json!({})),
        of("StatefulSet", rolled(2, 2)),
        of("Widget", having("Ready", "False")),
    ] {
        assert!(matches!(health, Health::InProgress(_)), "{health:?}");
    }
    for health in [of("Deployment", having("Progressing", "False")), of("Widget", having("Stalled", "True"))] {
        assert!(matches!(health, Health::Failed(_)), "{health:?}");
    }
}

#[test]
fn a_difference_names_fields_and_leaves_the_servers_bookkeeping_out() {
    let object = |version: &str, key: &str| json!({"metadata": {"resourceVersion": version}, "data": {"key": key}, "list": [1, version]});
    assert_eq!(objects::changed_fields(&object("1", "old"), &object("2", "new")), ["data.key", "list[1]"]);
}

#[test]
fn steps_for_each_hop_follow_one_another_and_the_pools_that_were_cloned() {
    let home = json!({"region": "here", "cluster": "prod"});
    let pools = json!([{"from": {"eksNodeGroup": {"region": "here", "cluster": "prod", "name": "blue"}}, "to": {"version": "1.34"}}]);
    let mut given = json!({"version": "1.34", "fromVersion": "1.32", "steps": [
        {"name": "gate", "approval": {}},
        {"name": "plane", "perHop": true, "after": ["gate"], "controlPlane": {"eks": home}},
        {"name": "nodes", "perHop": true, "after": ["plane"], "nodes": {"pools": pools}},
        {"name": "check", "after": ["nodes"], "approval": {}},
    ]});
    let unroll = |given: &Value| Graph::new("up", serde_json::from_value(given.clone()).unwrap());
    let graph = unroll(&given).unwrap();
    let path: Vec<_> =
        graph.critical_path(&[1; 6]).0.iter().map(|step| graph.spec.steps[*step].name.as_str()).collect();
    assert_eq!(path, ["gate", "plane-33", "nodes-33", "plane-34", "nodes-34", "check"]);
    let pair = |step: usize| &graph.spec.steps[step].nodes.as_ref().unwrap().pools[0];
    assert_eq!((pair(3).from.to_string().as_str(), pair(3).to.to_string().as_str()), ("EKSNodeGroup blue", "1.33"));
    assert!(pair(4).from.to_string().starts_with("EKSNodeGroup blue-v1-33-") && pair(4).to.to_string() == "1.34");

    given["steps"][1]["perHop"] = json!(false);
    assert!(unroll(&given).unwrap_err().to_string().starts_with("spec.steps[1].perHop: must be true"));
    given["fromVersion"] = json!("1.33");
    assert_eq!(unroll(&given).unwrap().spec.steps.len(), 4);
}

#[test]
fn a_step_waits_out_the_soak_before_it_and_its_clusters_window_also_through_a_crash() {
    let window = json!({"start": "02:00", "end": "03:00", "timeZone": "UTC"});
    let prod =
        json!({"name": "prod", "kubeConfig": {"secretRef": {"namespace": "a", "name": "b"}}, "windows": [window]});
    let steps = json!([
        {"name": "staging", "soak": "1h"},
        {"name": "canary", "after": ["staging"]},
        {"name": "rest", "after": ["canary"], "cluster": "prod"},
    ]);
    let mut bench = Bench::new(json!({"clusters": [prod], "steps": steps}), [takes("staging", 8)]);
    while bench.stored.waits.is_empty() {
        bench.turn();
    }
    assert_eq!(bench.stored.waits[0].finding.reason, repot_api::Reason::Soaking);
    bench.now = Time(60_000);
    bench.crash();
    assert_eq!(bench.run(), UpgradePhase::Done);
    let starts: Vec<i64> = bench.stored.steps.iter().map(|step| step.started_at.unwrap().0 / 1000).collect();
    assert_eq!(
        (starts, bench.graph.expected_end(&[8, 1, 1], |_| false, Time(0))),
        (vec![0, 3608, 7200], Time(7_201_000))
    );
}

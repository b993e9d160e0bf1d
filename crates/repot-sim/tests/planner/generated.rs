//! Clusters made from a seed.

use std::sync::Arc;

use fastrand::Rng;
use repot_api::Span;
use repot_core::model::{Amount, HOSTNAME, HostPort, NodeRules, Rollout, ZONE};
use repot_sim::sketch::{App, NEW, OLD, Sketch};

/// The new pool is often tight, and sometimes too small.
pub fn cluster(seed: u64) -> Sketch {
    let dice = &mut Rng::with_seed(seed);
    let zones =
        |dice: &mut Rng| ["a", "b", "c"].into_iter().flat_map(|zone| vec![zone; dice.usize(1..=2)]).collect::<Vec<_>>();
    let mut sketch = Sketch::default().pool(OLD, &zones(dice), 4).pool(NEW, &zones(dice), dice.i64(2..=6));
    sketch.cluster.detach_delay = Span::seconds(dice.u64(0..8));
    if dice.bool() {
        sketch = sketch.app(App::new("DaemonSet", "agent", 0));
    }
    for n in 0..dice.usize(2..=7) {
        sketch = sketch.app(app(dice, &format!("app{n}")));
    }
    sketch.spec.max_parallel = (dice.u8(..4) == 0).then(|| dice.u32(1..4));
    sketch.spec.max_starts_per_node = (dice.u8(..4) == 0).then(|| dice.u32(1..3));
    sketch
}

fn app(dice: &mut Rng, name: &str) -> App {
    let app = match dice.u8(..7) {
        0 => App::deployment(name, 1),
        1 => App::deployment(name, dice.u32(2..9)),
        2 => App::deployment(name, dice.u32(2..5)).with(|app| {
            app.rollout =
                Rollout::Rolling { max_unavailable: Amount::Count(0), max_surge: Amount::Count(dice.u32(1..3)) };
        }),
        3 => App::stateful(name, dice.u32(2..6)).with(|app| app.ordered = dice.bool()),
        4 => App::stateful(name, dice.u32(2..5)).disks_tied_to(ZONE),
        5 => App::stateful(name, 3).disks_tied_to(ZONE).quorum(Span::seconds(dice.u64(0..20))),
        _ => App::new("Ensemble", name, dice.u32(2..5)).quorum(Span::seconds(dice.u64(0..20))),
    };
    let app = match dice.u8(..6) {
        0 => app.max_unavailable(dice.u32(1..3)),
        1 => app.min_available(1),
        _ => app,
    };
    let app = match dice.u8(..10) {
        0 | 1 => app.apart_by(HOSTNAME),
        2 => app.spread_by(ZONE),
        3 => app.with(|app| {
            app.spec.host_ports.push(HostPort { port: dice.u16(80..82), protocol: "TCP".into(), address: None })
        }),
        4 => app.with(|app| {
            app.spec.rules =
                Arc::new(NodeRules { selector: format!("{ZONE} in (a,b)").parse().unwrap(), ..NodeRules::default() });
        }),
        _ => app,
    };
    let app = app.with(|app| app.spec.system_critical = dice.u8(..8) == 0);
    app.cpu([100, 250, 500, 1000][dice.usize(..4)]).starts_in(Span::seconds(dice.u64(1..20)))
}

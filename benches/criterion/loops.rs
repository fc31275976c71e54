//! Whole servers and rings, on the same processes and generator that `muxbench run` uses.

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};
use muxbench::Solo;
use muxbench::backends::REGISTRY;

/// An iteration is `count` echoes or switches. It connects only if the filter selects it.
fn bench(group: &mut BenchmarkGroup<WallTime>, id: BenchmarkId, count: u64, flags: &str) {
    let mut solo = match Solo::plan(flags) {
        Ok(solo) => solo,
        Err(reason) => return eprintln!("skipped {flags}: {reason:#}"),
    };
    let (mut unstarted, mut started) = (Some(&mut solo), None);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(count));
    group.bench_function(id, |bencher| {
        if let Some(solo) = unstarted.take() {
            started = Some(solo.start().expect("cannot start"));
        }
        let started = started.as_mut().expect("it has just started");
        bencher.iter_custom(|iterations| started.time(iterations * count).expect("it failed"));
    });
}

/// An iteration is one round trip on every connection.
pub fn echo(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("echo");
    for connections in [1, 100, 10_000] {
        group.sample_size(if connections > 1000 { 10 } else { 20 });
        for name in REGISTRY.iter().map(|backend| backend.info().name) {
            let flags = format!("--backends {name} --connections {connections}");
            bench(&mut group, BenchmarkId::new(name, connections), connections, &flags);
        }
    }
}

/// An iteration is one hand-off, less the time of its calls.
pub fn switch(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("switch");
    for name in Solo::HAND_OFFS {
        for (placement, cores) in [("shared", "one-core"), ("split", "two-cores")] {
            let flags = format!("--backends {name} --placement {placement}");
            bench(&mut group, BenchmarkId::new(*name, cores), 1, &flags);
        }
    }
    for tasks in [100, 10_000] {
        for working_set in ["0", "64KiB"] {
            let id = BenchmarkId::new(format!("ring-of-{tasks}"), working_set);
            let ring = format!("--tasks {tasks} --working-set {working_set}");
            bench(
                &mut group,
                id,
                1,
                &format!("--backends eventfd-threads --placement shared {ring}"),
            );
        }
    }
}

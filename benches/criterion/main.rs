//! `cargo bench`: single calls of each mechanism, whole echoes, and context switches.
//!
//! Criterion runs benchmarks one after another, so the machine's drift falls on them unequally.
//! For differences under about 25%, use `muxbench run`.

mod calls;
mod loops;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    muxbench::agent_if_asked();
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(1500))
        .sample_size(20)
        .nresamples(20_000)
        .configure_from_args();
    calls::wait(&mut criterion);
    calls::control(&mut criterion);
    loops::echo(&mut criterion);
    loops::switch(&mut criterion);
    criterion.final_summary();
}

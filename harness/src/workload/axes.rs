//! The one table of axes. A row gives an axis its flag, its key in files, its default, its place
//! in run folders, its column in `summary.csv`, and its words in tables and figures.
//!
//! To add one, add a row here, and read it in `cell.rs`. Cells are crossed in this order, so a row
//! may depend only on those above it.

use std::time::Duration;

use muxbench_backends::Work;

use super::choices::{Arrivals, Network, Placement, Transport};
use super::quantity::{Senders, TimeOrZero};
use super::table::{Scope, Spec, axes};
use crate::values::{Active, Connections, Rate, Size, Whole, Word, Workers};

axes! {
    Connections connections: Connections => u64 = Spec {
        help: "Open connections, such as 100,10k",
        default: Some("100"),
        title: "Open connections",
        phrase: |value, _| value.counted("connection"),
        ..Spec::of(Scope::Client, "connections")
    };
    Active active: Active => Senders = Spec {
        help: "How many of them send: all, N or N%",
        default: Some("all"),
        title: "Active connections",
        phrase: |value, point| match point.active.and_then(|active| active.percent) {
            Some(100.0) => "all active".into(),
            Some(percent) => format!("{percent}% active"),
            None => format!("{value} active"),
        },
        ..Spec::of(Scope::Client, "active")
    };
    Size size: Size<1> => u64 = Spec {
        help: "Bytes in a message, such as 64,1MiB",
        default: Some("64"),
        title: "Message size",
        ..Spec::of(Scope::Client, "size_bytes")
    };
    Depth depth: Whole<1, 65_536> => u64 = Spec {
        help: "Messages in flight on a connection; those due together share a write",
        default: Some("1"),
        title: "Messages in flight per connection",
        phrase: |value, _| format!("depth {value}"),
        omits_default: true,
        ..Spec::of(Scope::Client, "depth")
    };
    Knee knee: bool => bool = Spec {
        help: "Search for the highest rate that keeps p99 under --p99-target",
        default: Some("false"),
        phrase: |value, _| value.either("a search for the highest rate", "a fixed load"),
        omits_default: true,
        ..Spec::of(Scope::Server, "knee")
    };
    Rate rate: Rate => f64 = Spec {
        help: "Requests a second, for open-loop load [default: closed loop]",
        title: "Offered requests per second",
        phrase: |value, _| format!("{value}/s"),
        ..Spec::of(Scope::FixedLoad, "rate_per_s")
    };
    Arrivals arrivals: Word<Arrivals> => Arrivals = Spec {
        help: "Open-loop spacing: even or poisson",
        default: Some("even"),
        phrase: |value, _| format!("{value} arrivals"),
        ..Spec::of(Scope::OpenLoop, "arrivals")
    };
    Churn churn: bool => bool = Spec {
        help: "Make a new connection for every echo, and end it with a reset",
        default: Some("false"),
        phrase: |value, _| value.either("a new connection per echo", "lasting connections"),
        omits_default: true,
        ..Spec::of(Scope::Client, "churn")
    };
    Work work: TimeOrZero<1> => Duration = Spec {
        help: "CPU work for each request in the built-in backends, such as 0,20us",
        default: Some("0"),
        title: "Work per request",
        phrase: |value, _| format!("{value} of work"),
        omits_default: true,
        ..Spec::of(Scope::Server, "work_us")
    };
    Workers workers: Workers => u64 = Spec {
        help: "Server cores, and loops for a backend with a topology: N or auto",
        default: Some("1"),
        title: "Workers",
        phrase: |value, _| value.counted("worker"),
        omits_default: true,
        ..Spec::of(Scope::Server, "workers")
    };
    Generators generators: Whole<1, 1024> => u64 = Spec {
        help: "Generator processes on each load host [default: as many as the route needs]",
        title: "Generators",
        phrase: |value, _| value.counted("generator"),
        ..Spec::of(Scope::Server, "generators")
    };
    SlowCost slow_cost: TimeOrZero<86_400> => Duration = Spec {
        help: "Add a client whose requests each cost this much, such as 0,10ms,500ms",
        title: "Cost of the slow request",
        phrase: |value, point| match point.slow_cost {
            Some(Duration::ZERO) => "no slow request".into(),
            _ => format!("{value} slow request"),
        },
        ..Spec::of(Scope::FixedRate, "slow_cost_us")
    };
    SlowWork slow_work: Word<Work> => Work = Spec {
        help: "What slow requests spend it on: cpu or blocking",
        default: Some("cpu"),
        phrase: |_, point| match point.slow_work {
            Some(Work::Blocking) => "blocking".into(),
            _ => "CPU work".into(),
        },
        ..Spec::of(Scope::Slow, "slow_work")
    };
    SlowClients slow_clients: Whole<1, 32> => u64 = Spec {
        help: "How many clients send a slow request at the same moment",
        default: Some("1"),
        title: "Slow requests at once",
        phrase: |value, _| value.counted("slow client"),
        omits_default: true,
        ..Spec::of(Scope::Slow, "slow_clients")
    };
    Tasks tasks: Whole<2, 1_000_000> => u64 = Spec {
        help: "Tasks in the ring, when the backends are hand-offs such as pipe-threads",
        default: Some("2"),
        title: "Tasks in the ring",
        phrase: |value, _| value.counted("task"),
        ..Spec::of(Scope::Ring, "tasks")
    };
    WorkingSet working_set: Size<0> => u64 = Spec {
        help: "Bytes that each task of a ring reads in its turn",
        default: Some("0"),
        title: "Working set per task",
        phrase: |value, _| format!("{value} working set"),
        ..Spec::of(Scope::Ring, "working_set_bytes")
    };
    Transport transport: Word<Transport> => Transport = Spec {
        help: "tcp, tcp6 or unix",
        default: Some("tcp"),
        phrase: |_, point| match point.transport {
            Some(Transport::Tcp6) => "TCP over IPv6".into(),
            Some(Transport::Unix) => "Unix socket".into(),
            _ => "TCP".into(),
        },
        ..Spec::of(Scope::Server, "transport")
    };
    Network network: Word<Network> => Network = Spec {
        help: "wire: a packet-level generator on a private link; loopback: sockets \
               [default: the best route]",
        ..Spec::of(Scope::Server, "network")
    };
    Placement placement: Word<Placement> => Placement = Spec {
        help: "split: server and generator on different cores; shared: on the same \
               [default: the best route]",
        phrase: |value, point| match (point.tasks, point.placement) {
            (Some(_), Some(Placement::Shared)) => "one core".into(),
            (Some(_), _) => "two cores".into(),
            (None, _) => format!("{value} placement"),
        },
        ..Spec::of(Scope::Any, "placement")
    };
}

//! Flags and experiment files, as people type and save them.

use std::net::TcpListener;

use muxbench::backends::REGISTRY;

use crate::support::Sandbox;

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_mistake_gets_one_line_that_names_it,
        a_taken_or_dead_port_is_named,
        files_plan_the_same_however_they_are_saved,
        a_mistake_in_a_file_gives_its_line,
        every_built_in_plans_the_same_from_its_printed_text,
        serve_binds_loopback_and_load_drives_it,
        the_doctor_knows_each_backend,
        a_closed_pipe_is_no_error,
        an_array_is_a_list_and_a_grouped_number_is_doubted,
        no_escape_code_in_a_name_is_printed,
        flags_that_name_no_workload_tune_the_quick_suite,
        an_external_baseline_keeps_an_experiments_backends_out,
    ]
}

fn a_mistake_gets_one_line_that_names_it() {
    let hundreds = (1..=200).map(|count| count.to_string()).collect::<Vec<_>>().join(",");
    let huge = format!("run --connections {hundreds} --size {hundreds} --depth {hundreds}");
    for (arguments, words) in [
        ("run --backends epol-edge", "epoll-edge"),
        ("run --backends epoll", "`epoll-level` or `epoll-edge` or `epoll-oneshot`"),
        ("run --rate 12,500", "12500 for one value, or '12, 500'"),
        ("run --connections 10.000", "write 10000 or 10"),
        ("run bussy", "busy"),
        ("serve pol", "poll"),
        ("run --connections 10 --active 11", "11 active is more than the 10 open"),
        ("run --connections 0", "--connections"),
        ("run --size 0", "--size"),
        ("run --size 900GiB", "--size"),
        ("run --time 0s", "--time"),
        ("run --backends epoll-level:shared-set --workers 2", "cannot share one set"),
        ("run --backends poll:pool", "no slow cost"),
        ("run --backends poll,pipe-threads", "cannot be compared"),
        ("run --external mine=server", "{port}"),
        ("run --external 'h:redsi=x {port}'", "unknown framing `redsi`"),
        ("run --external './x --port={port}'", "needs a name"),
        ("run switch-cost --connections 10", "--connections does not apply"),
        ("run switch-cost --network wire", "--network does not apply"),
        ("run idle --tasks 3", "--tasks does not apply"),
        ("run idle --arrivals poisson", "--arrivals does not apply"),
        ("run --rate 10 --slow-clients 2", "--slow-clients does not apply"),
        ("run --knee --rate 10", "--rate does not apply"),
        ("run idle --warm-up 1s", "--warm-up does not apply"),
        ("run idle --start-timeout 1s", "--start-timeout does not apply"),
        ("run idle --max-time 1s", "--max-time does not apply"),
        ("run idle --p99-target 1s", "--p99-target does not apply"),
        ("run idle --path /a", "does not apply"),
        ("run --external 'a:http=x {port}' --size 8", "--size does not apply"),
        ("run --external 'a=x {port}' --baseline a --work 1us", "--work does not apply"),
        ("run --backends poll --fail-above 5%", "beside the baseline"),
        ("run --backends poll --external 'a:http=x {port}' --fail-above 5%", "different requests"),
        ("run --network wire --placement shared", "needs split placement"),
        ("run --network wire --transport unix", "only TCP over IPv4"),
        ("run --server-host box", "--server-address"),
        ("run full --time 10h", "days"),
        (&huge, "more than 10000 cells"),
    ] {
        let sandbox = Sandbox::new();
        let ended = sandbox.run(arguments).with(2).saying(words);
        assert_eq!((ended.stderr.lines().count(), &*ended.stdout), (1, ""), "{}", ended.stderr);
        assert!(!sandbox.path("results").exists());
    }
}

fn a_taken_or_dead_port_is_named() {
    let (sandbox, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    sandbox
        .run(&format!("serve poll --listen {address}"))
        .with(1)
        .saying(&address)
        .saying("in use");
    // Bound and never listening, so that nothing else can take the port.
    let dead = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    dead.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let address = dead.local_addr().unwrap().as_socket().unwrap().to_string();
    sandbox.run(&format!("load {address}")).with(1).saying(&address).saying("refused");
}

fn plan_of(file: impl AsRef<[u8]>) -> crate::support::Ended {
    let sandbox = Sandbox::new();
    sandbox.write("mine.toml", file);
    sandbox.run("run mine.toml --dry-run")
}

fn files_plan_the_same_however_they_are_saved() {
    let clean =
        "backends = [\"epoll-level\", \"poll\"]\nconnections = [10, 10000]\ntime = \"2s\"\n";
    let expected = plan_of(clean).with(0).stdout;
    assert!(expected.contains("10k"), "{expected}");
    plan_of("[[external]]\nname = 'own'\ncommand = 'true'\nport = '8080'").with(0);
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("name = ''\n{clean}"),
        clean.replace("10000", "10k"),
        clean.replace("10000", "\"10K\""),
        clean.replace("10000", "10_000"),
        clean.replace("epoll-level", "EPOLL_LEVEL"),
        clean.replace('"', "").replace("time", "Time"),
    ];
    for file in typed.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(plan_of(&file).with(0).stdout, expected, "{}", String::from_utf8_lossy(&file));
    }
}

fn a_mistake_in_a_file_gives_its_line() {
    plan_of("size = 8\n\nconections = 5").with(2).saying("line 3").saying("connections");
    plan_of("size = 8\nbackends = ['pol']").with(2).saying("line 2").saying("poll");
    plan_of("size\u{a0}= 8").with(2).saying("line 1").saying("no-break space");
    plan_of("\n").with(2).saying("is empty");
    plan_of("#".repeat(300_000)).with(2).saying("limit");
}

fn an_array_is_a_list_and_a_grouped_number_is_doubted() {
    assert!(plan_of("connections = [12,500]").with(0).stdout.contains("2 cells"));
    plan_of("connections = '12,500'").with(2).saying("ambiguous");
    plan_of("connections = 12,500").with(2).saying("[12, 500]");
    plan_of("connections = 10.000").with(2).saying("ambiguous");
    plan_of("backends = []").with(2).saying("the list is empty");
}

fn no_escape_code_in_a_name_is_printed() {
    let (sandbox, name) = (Sandbox::new(), "a\x1b[2J\u{9b}b");
    let file = "name = \"a\\u001b[2J\\u009bb\"\nbackends = ['poll']\nconnections = 1";
    sandbox.write("mine.toml", file);
    for (arguments, status) in [
        ("run mine.toml --dry-run".into(), 0),
        (format!("run mine.toml --time 20ms --launches 1 --out '{name}'"), 0),
        (format!("report '{name}'"), 0),
        (format!("compare '{name}' '{name}' --out '{name}2'"), 0),
        (format!("show '{name}'"), 2),
        (format!("serve '{name}'"), 2),
        (format!("'{name}'"), 2),
    ] {
        let ended = sandbox.run_after("export CLICOLOR_FORCE=1", &arguments).with(status);
        let said = ended.stdout + &ended.stderr;
        assert!(!said.is_empty() && !said.contains(['\x1b', '\u{9b}']), "{said:?}");
    }
}

fn every_built_in_plans_the_same_from_its_printed_text() {
    let sandbox = Sandbox::new();
    let list = sandbox.run("list --json").with(0).json();
    assert_eq!(list["backends"].as_array().unwrap().len(), REGISTRY.len());
    for experiment in list["experiments"].as_array().unwrap() {
        let name = experiment["name"].as_str().unwrap();
        sandbox.write(&format!("{name}.toml"), sandbox.run(&format!("show {name}")).with(0).stdout);
        // A skip's reason may hold the memory that is free at that moment.
        let plan = |name: &str| {
            let plan = sandbox.run(&format!("run {name} --dry-run")).with(0).stdout;
            plan.lines().next().unwrap().to_owned()
        };
        assert_eq!(plan(name), plan(&format!("{name}.toml")));
    }
}

fn serve_binds_loopback_and_load_drives_it() {
    let sandbox = Sandbox::new();
    for (listen, start) in [("", "127.0.0.1:"), ("--listen unix:socket", "unix:")] {
        let (_server, address) = sandbox.serve(&format!("epoll-edge {listen}"));
        assert!(address.starts_with(start), "{address}");
        let flags = "--connections 1 --size 1500 --depth 8 --duration 300ms --json";
        let result = sandbox.run(&format!("load {address} {flags}")).with(0).json();
        // With Nagle's algorithm, a pipelined write would wait 40 ms for a delayed ACK.
        assert!(result["p90_us"].as_f64().unwrap() < 39e3 && result["unanswered"] == 0, "{result}");
    }
}

fn the_doctor_knows_each_backend() {
    let findings = Sandbox::new().run_after("ulimit -n 777", "doctor --json").with(0);
    assert!(findings.json().is_object() && findings.stdout.contains("777"));
    assert!(REGISTRY.iter().all(|backend| findings.stdout.contains(backend.info().name)));
}

fn a_closed_pipe_is_no_error() {
    let (sandbox, (_, writer)) = (Sandbox::new(), std::io::pipe().unwrap());
    let output = sandbox.command("", "list").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

fn flags_that_name_no_workload_tune_the_quick_suite() {
    let parts = |arguments: &str| {
        let plan = Sandbox::new().run(&format!("run {arguments} --dry-run")).with(0).stdout;
        plan.lines().filter(|line| !line.starts_with(' ')).collect::<String>()
    };
    assert_eq!(parts("--figures cpu"), parts("quick"));
}

fn an_external_baseline_keeps_an_experiments_backends_out() {
    let pair = "--external 'old=true {port}' --external 'new=true {port}' --baseline old";
    let plan = Sandbox::new().run(&format!("run busy churn {pair} --dry-run")).with(0);
    assert!(!plan.printing("for old, new").stdout.contains("epoll"));
}

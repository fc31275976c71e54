//! Plans for made-up hosts.

use anyhow::Result;

use super::{Hosts, Part, ad_hoc, capacity, file, resolve};

/// The first part of an experiment file.
pub fn planned(text: &str, hosts: &Hosts) -> Result<Part> {
    Ok(resolve(&ad_hoc(&file::parse(text)?)?, hosts, &[])?.remove(0))
}

#[test]
fn contenders_that_do_not_fit_together_run_in_groups_with_the_baseline() {
    let mut hosts = Hosts::made_up(&[0, 1], Ok(()));
    hosts.all[0].limits.files.free = 4100;
    let part =
        planned("backends = 'select,poll,epoll-level,mio,tokio'\nconnections = 1000", &hosts)
            .unwrap();
    let fits =
        part.contenders.iter().map(|it| capacity::fit(&it.kind, &part.cells[0], &hosts).ok());
    assert_eq!(capacity::groups(&fits.collect::<Vec<_>>(), 2, &hosts), [[2, 0, 1], [2, 3, 4]]);
}

#[test]
fn a_baseline_that_is_external_brings_in_no_backend() {
    let labels = |more: &str| {
        let text = format!("external = ['old=a {{port}}', 'new=b {{port}}']\n{more}");
        let part = planned(&text, &Hosts::made_up(&[0, 1], Ok(()))).unwrap();
        part.contenders.into_iter().map(|it| it.label).collect::<Vec<_>>()
    };
    assert_eq!(labels(""), ["epoll-level", "old", "new"]);
    assert_eq!(labels("baseline = 'old'"), ["old", "new"]);
}

#[test]
fn the_command_that_repeats_a_part_leaves_out_the_externals_that_it_dropped() {
    let part = planned("from = 'noise'\nexternal = []", &Hosts::made_up(&[0, 1], Ok(()))).unwrap();
    let command = part.stored.command;
    assert!(
        command.starts_with("muxbench run --") && command.contains("epoll-level,epoll-level"),
        "{command}"
    );
}

#[test]
fn a_million_is_skipped_where_memory_lacks_and_each_shards_buffers_count() {
    let mut hosts = Hosts::made_up(&[0, 1], Ok(()));
    let limits = &mut hosts.all[0].limits;
    (limits.descriptors, limits.files.free, limits.memory_bytes.free) = (20_000, 1 << 30, 9 << 30);
    let part = planned("from = 'million'\nbackends = 'epoll-level,io-uring'", &hosts).unwrap();
    let fit = |index: usize| capacity::fit(&part.contenders[index].kind, &part.cells[0], &hosts);
    assert!(fit(0).is_ok_and(|it| it.servers == 51 && it.generators.len() == 1));
    assert!(fit(1).is_err_and(|reason| reason.contains("of memory")));
}

//! How this kernel accounts for CPU time, from its build options and its command line.

use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use flate2::read::GzDecoder;

use super::files::{cpu_list, read};
use crate::record::{Accounting, Tick};

/// `root` is `/`, or a tree like it.
pub fn find(root: &Path, release: &str) -> Accounting {
    let built_in =
        File::open(root.join("proc/config.gz")).map(GzDecoder::new).and_then(read_to_string);
    let installed = [format!("boot/config-{release}"), format!("lib/modules/{release}/config")];
    let config = built_in.ok().or_else(|| installed.iter().find_map(|it| read(root.join(it))));
    let option = |name: &str| {
        let prefix = format!("CONFIG_{name}=");
        config.as_ref()?.lines().find_map(|line| line.strip_prefix(&prefix))
    };
    let is_built_with = |name| config.is_some().then(|| option(name) == Some("y"));
    let command_line = read(root.join("proc/cmdline")).unwrap_or_default();
    let is_booted_with = |word| command_line.split_whitespace().any(|it| it == word);

    // A container seldom has the build options, but these files exist only with the option.
    let irq_pressure = root.join("proc/pressure/irq");
    let nohz_full = root.join("sys/devices/system/cpu/nohz_full");
    let irq_time = is_built_with("IRQ_TIME_ACCOUNTING").or(irq_pressure.exists().then_some(true));
    let is_nohz = is_built_with("NO_HZ_COMMON").or(nohz_full.exists().then_some(true));
    let tick = match is_nohz {
        _ if is_booted_with("nohz=off") => Some(Tick::Periodic),
        _ if cpu_list(&nohz_full).is_some() => Some(Tick::NohzFull),
        is_nohz => is_nohz.map(|it| if it { Tick::NohzIdle } else { Tick::Periodic }),
    };
    Accounting {
        irq_time: if is_booted_with("tsc=noirqtime") { Some(false) } else { irq_time },
        tick,
        tick_hz: option("HZ").and_then(|hz| hz.parse().ok()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn of(files: &[(&str, &[u8])]) -> (Option<bool>, Option<Tick>, Option<u32>) {
        let root = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), bytes).unwrap();
        }
        let found = find(root.path(), "6.1");
        (found.irq_time, found.tick, found.tick_hz)
    }

    #[test]
    fn the_build_options_are_read_and_the_command_line_overrides_them() {
        let with = b"CONFIG_NO_HZ_COMMON=y\nCONFIG_IRQ_TIME_ACCOUNTING=y\nCONFIG_HZ=1000\n";
        let mut zipped = Vec::new();
        flate2::read::GzEncoder::new(&with[..], Default::default())
            .read_to_end(&mut zipped)
            .unwrap();
        assert_eq!(
            of(&[("proc/config.gz", &zipped)]),
            (Some(true), Some(Tick::NohzIdle), Some(1000))
        );
        let overridden =
            of(&[("boot/config-6.1", with), ("proc/cmdline", b"nohz=off tsc=noirqtime")]);
        assert_eq!(overridden, (Some(false), Some(Tick::Periodic), Some(1000)));
        let without =
            b"CONFIG_HAVE_IRQ_TIME_ACCOUNTING=y\n# CONFIG_IRQ_TIME_ACCOUNTING is not set\n";
        assert_eq!(of(&[("boot/config-6.1", without)]), (Some(false), Some(Tick::Periodic), None));
    }

    #[test]
    fn without_them_only_what_shows_is_known() {
        let nohz_full = "sys/devices/system/cpu/nohz_full";
        assert_eq!(of(&[]), (None, None, None));
        assert_eq!(of(&[(nohz_full, b"2-3\n")]), (None, Some(Tick::NohzFull), None));
        let shown = of(&[("proc/pressure/irq", b""), (nohz_full, b"(null)\n")]);
        assert_eq!(shown, (Some(true), Some(Tick::NohzIdle), None));
    }
}

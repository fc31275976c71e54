//! Names for addresses, in the kernel and in processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::privacy::scrub;

const OWN_PROGRAM: &str = "/proc/self/exe";

/// Functions, in the order of where they start.
#[derive(Default)]
pub struct Symbols(Vec<(u64, String)>);

impl Symbols {
    fn sorted(mut functions: Vec<(u64, String)>) -> Self {
        functions.sort();
        Self(functions)
    }

    /// From the text of `/proc/kallsyms`. Nothing if its addresses are hidden, and so all 0.
    pub fn of_kernel(kallsyms: &str) -> Option<Self> {
        let function = |line: &str| {
            let mut words = line.split_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&it| it != 0)?;
            let (kind, name) = (words.next()?, words.next()?);
            // The mark of a section's start has the address of its first function.
            let is_function =
                matches!(kind, "t" | "T" | "w" | "W") && !name.ends_with("text_start");
            // The compiler's copies of a function have suffixes such as `.isra.0`.
            Some((address, name.split('.').next()?.to_owned())).filter(|_| is_function)
        };
        Some(Self::sorted(kallsyms.lines().filter_map(function).collect()))
            .filter(|symbols| !symbols.0.is_empty())
    }

    /// By offset in the file.
    fn of_program(bytes: &[u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let functions = functions.filter_map(|symbol| {
            let offset = file.segments().find_map(|segment| {
                let within = symbol.address().checked_sub(segment.address())?;
                (within < segment.size()).then(|| segment.file_range().0 + within)
            });
            Some((offset?, symbol.name().ok()?.to_owned()))
        });
        Some(Self::sorted(functions.collect()))
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let after = self.0.partition_point(|function| function.0 <= address);
        Some(&self.0[after.checked_sub(1)?].1)
    }
}

/// This program, which is also every built-in backend's.
pub struct OwnProgram {
    inode: Option<u64>,
    /// Empty if it was stripped.
    symbols: Symbols,
}

impl OwnProgram {
    pub fn read() -> Self {
        let symbols = fs::read(OWN_PROGRAM).ok().and_then(|bytes| Symbols::of_program(&bytes));
        let inode = fs::metadata(OWN_PROGRAM).ok().map(|file| file.ino());
        Self { inode, symbols: symbols.unwrap_or_default() }
    }
}

/// The code that a process has mapped.
pub struct Code(Vec<MemoryMap>);

impl Code {
    /// Empty if the process has ended.
    pub fn of(pid: i32) -> Self {
        let maps = Process::new(pid).and_then(|process| process.maps()).into_iter().flatten();
        Self(maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)).collect())
    }

    /// A function of this program's, or another file's name without its folder. Nothing if the
    /// address is not in code.
    pub fn name(&self, address: u64, own: &OwnProgram) -> Option<String> {
        let map = self.0.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
        let function = own.symbols.name(address - map.address.0 + map.offset);
        let name = match (function.filter(|_| Some(map.inode) == own.inode), &map.pathname) {
            (Some(function), _) => format!("{:#}", rustc_demangle::demangle(function)),
            (None, MMapPath::Path(path)) => {
                format!("[{}]", scrub(&path.file_name()?.to_string_lossy()))
            }
            (None, MMapPath::Vdso) => "[vdso]".into(),
            (None, _) => "[generated code]".into(),
        };
        Some(name.replace(';', ","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_addresses_get_plain_names_unless_they_are_hidden() {
        let listed = "ff20 t tcp_ack.isra.0\nff10 T schedule\nff30 D jiffies\nff40 t xmit\t[veth]";
        let symbols = Symbols::of_kernel(listed).unwrap();
        let names = [0xff0f, 0xff10, 0xff35, 0xff41].map(|address| symbols.name(address));
        assert_eq!(names, [None, Some("schedule"), Some("tcp_ack"), Some("xmit")]);
        assert!(Symbols::of_kernel("0000 T schedule\n0000 t tcp_ack").is_none());
    }

    #[test]
    fn own_functions_are_named_and_data_is_not() {
        let (code, own) = (Code::of(std::process::id() as i32), OwnProgram::read());
        let name = code.name(OwnProgram::read as *const () as u64, &own).unwrap();
        assert!(name.contains("OwnProgram") && name.ends_with("::read"), "{name}");
        assert_eq!(code.name(&raw const own as u64, &own), None);
    }
}

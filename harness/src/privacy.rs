//! A run folder is meant to be shared, so text from outside loses the names of this account.

use nix::unistd::{Uid, User, gethostname};

/// What accounts and machines are often called. These tell nothing about their owner, and in a
/// command or an error they nearly always have their everyday meaning.
const COMMON_NAMES: &str = "admin alpine amd64 api app arch arm64 aws azure backend bench benchmark \
    box build builder cache centos ci client cloud container core cpu daemon data db debian default \
    demo deploy desktop dev docker echo epoll error fedora gcp generator generic go guest home host \
    http java kernel laptop linux load local localhost main master muxbench net network nginx nobody \
    node perf poll port process proxy python redis remote root run runner rust sandbox select server \
    service socket system target test ubuntu user vm web work worker workstation www";

/// Replaces the home path, the user name and the host name.
pub fn scrub(text: &str) -> String {
    let home = std::env::home_dir().map(|home| home.to_string_lossy().into_owned());
    let user = User::from_uid(Uid::current()).ok().flatten().map(|user| user.name);
    let host = gethostname().ok().map(|host| host.to_string_lossy().into_owned());
    without(text, &home.unwrap_or_default(), &user.unwrap_or_default(), &host.unwrap_or_default())
}

fn without(text: &str, home: &str, user: &str, host: &str) -> String {
    let short_host = host.split('.').next().unwrap_or_default();
    let mut text = replace_whole(text, home.trim_end_matches('/'), "~", |_, _| true);
    for (name, stand_in) in [(host, "HOST"), (short_host, "HOST"), (user, "USER")] {
        let is_private = !is_ordinary(name);
        text = replace_whole(&text, name, stand_in, |before, after| {
            is_private || stands_as_a_name(before, after)
        });
    }
    text
}

/// A common word, or a program of the system's.
fn is_ordinary(name: &str) -> bool {
    COMMON_NAMES.split_whitespace().any(|word| word.eq_ignore_ascii_case(name))
        || which::which_in_global(name, Some("/usr/local/bin:/usr/bin:/bin"))
            .is_ok_and(|mut found| found.next().is_some())
}

/// Whether the text around a word shows that it names an account or a machine.
fn stands_as_a_name(before: &str, after: &str) -> bool {
    after.starts_with('@') || ["@", "~", "/home/", "://"].iter().any(|it| before.ends_with(it))
}

/// Leaves a name alone where it is only a piece of a longer word, or where `applies`, given the
/// text before and after it, says no.
fn replace_whole(
    text: &str,
    name: &str,
    stand_in: &str,
    applies: impl Fn(&str, &str) -> bool,
) -> String {
    let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let (mut result, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(name).filter(|_| !name.is_empty()) {
        let (before, after) = (&text[..start], &text[start + name.len()..]);
        if !before.ends_with(in_word) && !after.starts_with(in_word) && applies(before, after) {
            result.extend([&text[copied..start], stand_in]);
            copied = start + name.len();
        }
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn whole_names_go_and_longer_words_stay() {
        let text = "/home/jo/bin/echo --log /tmp/jo/x jo@box7.lab.example box7 job /home/joe";
        assert_eq!(
            without(text, "/home/jo/", "jo", "box7.lab.example"),
            "~/bin/echo --log /tmp/USER/x USER@HOST HOST job /home/joe"
        );
    }

    #[test]
    fn an_ordinary_word_goes_only_where_it_stands_as_a_name() {
        let scrub = |text| without(text, "/home/node", "node", "server");
        for text in ["the server ended", "node -e x", "/usr/bin/node server.js", "./server 80"] {
            assert_eq!(scrub(text), text);
        }
        assert_eq!(scrub("node@server:/home/node/server.js"), "USER@HOST:~/server.js");
        assert_eq!(without("env sh -c x", "/", "sh", "env"), "env sh -c x");
    }
}

//! A run folder is meant to be shared, so text from outside loses the names of this account.

use nix::unistd::{Uid, User, gethostname};

/// Replaces the home path, the user name and the host name.
pub fn scrub(text: &str) -> String {
    let home = std::env::home_dir().map(|home| home.to_string_lossy().into_owned());
    let user = User::from_uid(Uid::current()).ok().flatten().map(|user| user.name);
    let host = gethostname().ok().map(|host| host.to_string_lossy().into_owned());
    without(text, &home.unwrap_or_default(), &user.unwrap_or_default(), &host.unwrap_or_default())
}

fn without(text: &str, home: &str, user: &str, host: &str) -> String {
    let text = replace_whole(text, home.trim_end_matches('/'), "~");
    replace_whole(&replace_whole(&text, host, "HOST"), user, "USER")
}

/// Leaves a name alone where it is only a piece of a longer word.
fn replace_whole(text: &str, name: &str, stand_in: &str) -> String {
    let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let (mut result, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(name).filter(|_| !name.is_empty()) {
        let end = start + name.len();
        if !text[..start].ends_with(in_word) && !text[end..].starts_with(in_word) {
            result.extend([&text[copied..start], stand_in]);
            copied = end;
        }
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn whole_names_go_and_longer_words_stay() {
        let text = "/home/al/bin/echo --log /tmp/al/x al@box7 always /home/alt";
        assert_eq!(
            super::without(text, "/home/al/", "al", "box7"),
            "~/bin/echo --log /tmp/USER/x USER@HOST always /home/alt"
        );
    }
}

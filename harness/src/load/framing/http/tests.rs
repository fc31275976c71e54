use super::super::checker::{Checker, Progress};
use super::reply::LONGEST_HEAD;
use super::{HttpChecker, HttpOptions};

const SIZED: &str = "HTTP/1.1 200 OK\r\nServer: x\r\ncontent-LENGTH: 5\r\n\r\nhello";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n\
                       2;note=1\r\nhe\r\n3\r\nllo\r\n0\r\nSum: 9\r\n\r\n";
const INTERIM: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
                       HTTP/1.1 201 Created\r\nContent-Length: 5\r\n\r\nhello";

#[derive(Debug, PartialEq)]
enum Outcome {
    Whole { length: usize, closes: bool },
    WholeAtClose,
    Unfinished,
    Wrong(String),
}

fn expecting(body: &str) -> HttpOptions {
    HttpOptions { expect_body: Some(body.into()), ..HttpOptions::default() }
}

/// Feeds the bytes to a checker in random pieces.
fn outcome(options: &HttpOptions, bytes: &[u8], rng: &mut fastrand::Rng) -> Outcome {
    let checker = HttpChecker::new(&options.to_http().unwrap());
    let (mut state, mut done, longest) = (None, 0, rng.usize(1..=bytes.len()));
    while done < bytes.len() {
        let piece = &bytes[done..bytes.len().min(done + rng.usize(1..=longest))];
        match checker.check(&mut state, 0, piece) {
            Ok(Progress::Unfinished) => done += piece.len(),
            Ok(Progress::Finished { used, closes }) => {
                assert!((1..=piece.len()).contains(&used));
                return Outcome::Whole { length: done + used, closes };
            }
            Err(wrong) => return Outcome::Wrong(wrong.fault),
        }
        assert!(state.as_ref().unwrap().pending.len() < LONGEST_HEAD);
    }
    if checker.ends_at_close(&state) { Outcome::WholeAtClose } else { Outcome::Unfinished }
}

#[test]
fn a_reply_ends_at_its_last_byte_however_it_is_split() {
    let (hello, empty) = (expecting("hello"), expecting(""));
    let head = HttpOptions { method: Some("head".into()), ..HttpOptions::default() };
    let cached = HttpOptions { expect_status: Some(304), ..HttpOptions::default() };
    let closing = HttpOptions { headers: vec!["connection: Close".into()], ..expecting("hello") };
    let cases = [
        (&hello, SIZED, false),
        (&hello, CHUNKED, false),
        (&hello, INTERIM, false),
        (&closing, SIZED, true),
        (&hello, &SIZED.replace("Server: x", "Connection: TE, close"), true),
        (&hello, &SIZED.replace("1.1", "1.0"), true),
        (&hello, &SIZED.replace("1.1 200 OK", "1.0 200 OK\r\nConnection: Keep-Alive"), false),
        (
            &hello,
            &CHUNKED.replace("Sum: 9\r\n", "").replace("OK", "OK\r\nContent-Length: 1"),
            false,
        ),
        (&empty, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", false),
        (&empty, "HTTP/1.1 204 No Content\r\n\r\n", false),
        (&cached, "HTTP/1.1 304 Not Modified\r\nContent-Length: 99\r\n\r\n", false),
        (&head, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", false),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (options, reply, closes) in cases {
        for _ in 0..200 {
            let outcome = outcome(options, [reply, SIZED].concat().as_bytes(), &mut rng);
            assert_eq!(outcome, Outcome::Whole { length: reply.len(), closes }, "{reply}");
        }
    }
}

#[test]
fn only_a_whole_reply_without_a_length_ends_at_the_close() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut outcome = |reply: &str| outcome(&expecting("hello"), reply.as_bytes(), &mut rng);
    assert_eq!(outcome("HTTP/1.0 200 OK\r\n\r\nhello"), Outcome::WholeAtClose);
    assert_eq!(outcome("HTTP/1.0 200 OK\r\n\r\nhell"), Outcome::Unfinished);
    for reply in [SIZED, CHUNKED, INTERIM] {
        (1..reply.len()).for_each(|cut| assert_eq!(outcome(&reply[..cut]), Outcome::Unfinished));
    }
}

#[test]
fn a_wrong_reply_is_named() {
    let cases = [
        (SIZED.replace("200 OK", "503 Busy"), "\"503 Busy\", and 2xx"),
        (SIZED.replace("200 OK", "301 Moved"), "301"),
        (SIZED.replace("200 OK", "101 Switching"), "101"),
        (SIZED.replace("hello", "hexlo"), "at offset 2"),
        (SIZED.replace('5', "6") + "!", "its end was expected"),
        (SIZED.replace('5', "4"), "has 4 bytes"),
        (SIZED.replace('5', "+5"), "Content-Length"),
        (SIZED.replace('5', "99999999999999999999"), "Content-Length"),
        (SIZED.replace("Server: x", "Content-Length: 4"), "Content-Length"),
        (CHUNKED.replace("\n3\r", "\n\r"), "size of a chunk"),
        (CHUNKED.replace("\n3\r", "\nfffffffffffffffff\r"), "size of a chunk"),
        (CHUNKED.replace("\n3\r", "\n2\r"), "end of a chunk"),
        (CHUNKED.replace("Sum:", "Sum"), "trailer"),
        (SIZED.replace('x', &"x".repeat(LONGEST_HEAD)), "64 KiB"),
        (CHUNKED.replace("note", &"x".repeat(LONGEST_HEAD)), "64 KiB"),
        ("\x1b[2Jwelcome\n".into(), "\"\\x1b"),
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for (reply, words) in cases {
        let outcome = outcome(&expecting("hello"), reply.as_bytes(), &mut rng);
        assert!(
            matches!(&outcome, Outcome::Wrong(it) if it.contains(words)),
            "{words}: {outcome:?}"
        );
    }
}

#[test]
fn damage_has_one_outcome_however_it_is_split() {
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(4), 0);
    for round in 0..10_000 {
        let mut reply = [SIZED, CHUNKED, INTERIM][round % 3].as_bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..reply.len());
            match rng.u8(..4) {
                0 => reply[at] = rng.u8(..),
                1 => drop(reply.remove(at)),
                2 => reply.insert(at, *rng.choice(b"\r\n 0f:;,").unwrap()),
                _ => drop(reply.splice(at..at, reply[rng.usize(..=at)..at].to_vec())),
            }
        }
        let options = if round % 2 == 0 { expecting("hello") } else { HttpOptions::default() };
        match [(); 2].map(|()| outcome(&options, &reply, &mut rng)) {
            [Outcome::Wrong(fault), Outcome::Wrong(_)] => {
                assert!(!fault.contains(char::is_control), "{fault:?}");
                refused += 1;
            }
            [one, other] => assert_eq!(one, other, "{}", reply.escape_ascii()),
        }
    }
    assert!(refused > 3000, "{refused}");
}

#[test]
fn a_request_has_one_host_and_its_bodys_length() {
    let folder = tempfile::tempdir().unwrap();
    let body = folder.path().join("body");
    std::fs::write(&body, "a=1").unwrap();
    let request = |options: HttpOptions| {
        String::from_utf8(options.to_http().unwrap().request("here")).unwrap()
    };
    assert_eq!(request(HttpOptions::default()), "GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    let text = format!("path = '/x?y'\nheaders = ['host:there']\nbody = '@{}'", body.display());
    assert_eq!(
        request(toml::from_str(&text).unwrap()),
        "POST /x?y HTTP/1.1\r\nhost: there\r\nContent-Length: 3\r\n\r\na=1"
    );
    assert!(request(toml::from_str("body = '@@body'").unwrap()).ends_with("\r\n\r\n@body"));
}

#[test]
fn bad_options_are_refused_without_repeating_a_secret() {
    for (text, cause) in [
        ("headers = ['Authorization secret']", "NAME: VALUE"),
        ("headers = ['Basic secret: x']", "its name"),
        ("headers = [\"A: secret\\r\\nB: c\"]", "control character"),
        ("headers = ['content-length: 3']", "leave it out"),
        ("path = '/a b?key=secret'", "%20"),
        ("path = 'a'", "start with /"),
        ("method = 'G T'", "not an HTTP method"),
        ("expect_status = 101", "200 to 599"),
        ("method = 'HEAD'\nexpect_body = 'x'", "no body"),
        ("body = '@/dev/zero'", "larger than"),
    ] {
        let options: HttpOptions = toml::from_str(text).unwrap();
        let error = format!("{:#}", options.to_http().unwrap_err());
        assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
    }
}

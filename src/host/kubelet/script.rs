//! Splits a shell script into its simple commands, without running it.

use super::variables::UNKNOWN;
use crate::model::envfile;

/// These may stand before a command, and change nothing about it.
const PRELUDES: [&str; 7] = ["exec", "export", "readonly", "then", "else", "do", "{"];

/// Each command's words, with every variable written as `${NAME}`. Conditions and loops are not followed.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for line in simplified(&script.replace("\\\n", "")) {
        let words = envfile::split_words(&line).into_iter();
        let words = Vec::from_iter(words.skip_while(|word| PRELUDES.contains(&word.as_str())));
        if !words.is_empty() {
            commands.push(words);
        }
    }
    commands
}

/// A line for each command, without comments, redirections and substitutions.
fn simplified(script: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut quote = None;
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            _ if Some(c) == quote => quote = None,
            (_, Some('\'')) => {}
            ('\\', _) => {
                line.push(c);
                line.extend(chars.next());
                continue;
            }
            ('"' | '\'', None) => quote = Some(c),
            ('`', _) => {
                chars.find(|c| *c == '`');
                line.push(UNKNOWN);
                continue;
            }
            ('$', _) => {
                line += &expansion(&mut chars);
                continue;
            }
            ('#', None) if !line.ends_with(|c: char| !c.is_whitespace()) => {
                while chars.next_if(|c| *c != '\n').is_some() {}
                continue;
            }
            ('\n' | ';' | '&' | '|' | '<' | '>', None) => {
                // What follows a redirection becomes a line of its own, which starts no kubelet.
                let without_stderr = line.strip_suffix(" 2").filter(|_| c == '>');
                lines.push(without_stderr.unwrap_or(&line).to_owned());
                line.clear();
                continue;
            }
            _ => {}
        }
        line.push(c);
    }
    lines.push(line);
    lines
}

/// What follows a `$`.
fn expansion(chars: &mut std::iter::Peekable<std::str::Chars<'_>>) -> String {
    let is_in_a_name = |c: &char| c.is_ascii_alphanumeric() || "_@*".contains(*c);
    let name: String = if chars.next_if_eq(&'(').is_some() {
        let mut depth = 1;
        chars.find(|c| {
            depth += i32::from(*c == '(') - i32::from(*c == ')');
            depth == 0
        });
        String::new()
    } else if chars.next_if_eq(&'{').is_some() {
        let inner: String = chars.take_while(|c| *c != '}').collect();
        inner.trim_end_matches(":-").to_owned()
    } else {
        std::iter::from_fn(|| chars.next_if(is_in_a_name)).collect()
    };
    if !name.is_empty() && name.chars().all(|c| is_in_a_name(&c)) {
        format!("${{{}}}", name.replace('*', "@"))
    } else {
        UNKNOWN.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_command_and_marks_what_only_a_run_would_tell() {
        let script = "#!/bin/sh\n# it's a comment\n[ -f /e ] && . /e; export A='1;$2'\n\
            if x; then exec k --a=\"m://$(f (x) \"y\")\" \\\n  $B --c=${C:-d}`e` \"$@\" ${F:-} 2>&1; fi # end";
        let found = crate::model::join(commands(script).iter().map(|words| words.join(" ")), "|");
        assert_eq!(
            found.replace(UNKNOWN, "?"),
            "[ -f /e ]|. /e|A=1;$2|if x|k --a=m://? ${B} --c=?? ${@} ${F}|1|fi"
        );
    }
}

//! Masks the secrets of a command line, since traces get mailed.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const MASK: &str = "***";

/// The name of an option, a variable, a header or a field that holds a secret.
const NAME: &str = concat!(
    r"(?i:[\w.-]*(?:secret|passw(?:or)?d|passphrase)[\w.-]*",
    r"|[\w.-]*(?:token|key|key[_-]?id|pass|pwd|credentials?|auth|authorization|cookie|signature|sig|dsn))"
);
/// Up to where a shell, a URL or JSON would end it.
const VALUE: &str = r#"(?:(?i:bearer|basic|token)\s+)?(?:"[^"]*"|'[^']*'|[^\s"'&]+)"#;

/// In each, the first group stays and the rest is the secret.
static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        // A URL's password, and a token in the place of its user.
        r"(://[^\s/:@]*:)[^\s/]*(@)".into(),
        // A password may hold a slash, as base64 does. Digits alone before one are a port.
        r"(://[^\s/:@]*:)[0-9]*[^\s/0-9@][^\s@]*(@)".into(),
        r"(https?://)[^\s/:@]+(@)".into(),
        format!(r#"({NAME}["']?\s*[=:]\s*){VALUE}"#),
        format!(r#"(\s-{NAME}\s+)(?:"[^"]*"|'[^']*'|[^\s-]\S*)"#),
        // Keys that are known by their looks: Hugging Face, OpenAI, GitHub, GitLab, Slack, AWS, JWT.
        r"(^|\W)(?:hf_[A-Za-z0-9]{30,}|(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)[\w.-]{16,})".into(),
    ]
    .map(|pattern: String| compile(&pattern))
});
/// A word that is an option, and one that is an option or a variable with its value.
static OPTION: LazyLock<Regex> = LazyLock::new(|| compile(&format!("^-{NAME}$")));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?s)^({NAME}=).+")));
/// Any variable may hold a secret under a name of the user's own. A number is none.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"((?:^|\s)[A-Z][A-Z0-9_]*=)({VALUE})")));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constant")
}

/// Whether a variable's name says that its value is a secret.
pub fn names_secret(variable: &str) -> bool {
    OPTION.is_match(&format!("-{variable}"))
}

/// A word may be a whole script, as after `sh -c`.
pub fn without_secrets(command: &[String]) -> Vec<String> {
    let mask = |(at, word): (usize, &String)| {
        if at > 0 && OPTION.is_match(&command[at - 1]) && !word.starts_with("--") {
            return MASK.into();
        }
        let word = ASSIGNMENT.replace(word, format!("${{1}}{MASK}"));
        let word = VARIABLE.replace_all(&word, |found: &Captures| {
            let is_number = found[2].bytes().all(|byte| b"0123456789,.".contains(&byte));
            format!("{}{}", &found[1], if is_number { &found[2] } else { MASK })
        });
        PATTERNS.iter().fold(word.into_owned(), |word, pattern| {
            pattern.replace_all(&word, format!("${{1}}{MASK}${{2}}")).into_owned()
        })
    };
    command.iter().enumerate().map(mask).collect()
}

#[cfg(test)]
mod tests {
    fn masked(command: &str) -> String {
        super::without_secrets(&Vec::from_iter(command.split('|').map(String::from))).join("|")
    }

    #[test]
    fn secrets_go_wherever_they_stand() {
        for (command, expected) in [
            ("a|--token|s3|--lr|3", "a|--token|***|--lr|3"),
            (
                "a|--hf_token=s 3|-apiKey|s3|--db-password|1234",
                "a|--hf_token=***|-apiKey|***|--db-password|***",
            ),
            ("env|KEY=123|MINE=s3|PGPASSWORD=a&b|a", "env|KEY=***|MINE=***|PGPASSWORD=***|a"),
            (
                "a|wandb.api_key=s3|--aws_access_key_id|s3",
                "a|wandb.api_key=***|--aws_access_key_id|***",
            ),
            (
                "a|postgres://me:s@3@db/x|https://s3@host/",
                "a|postgres://me:***@db/x|https://***@host/",
            ),
            (
                "a|https://h/f?v=2&X-Amz-Signature=s3&n=1",
                "a|https://h/f?v=2&X-Amz-Signature=***&n=1",
            ),
            ("a|https://me:s3/a@h/x", "a|https://me:***@h/x"),
            ("a|-H|Authorization: Bearer s3", "a|-H|Authorization: ***"),
            (r#"a|{"secret": "s 3", "n": 1}"#, r#"a|{"secret": ***, "n": 1}"#),
            ("sh|-c|N=2 X='s 3' a --token s3 --n 1", "sh|-c|N=2 X=*** a --token *** --n 1"),
            ("python|-c|login('hf_abcdefghijklmnopqrstuvwxyzABCDEFGH')", "python|-c|login('***')"),
        ] {
            assert_eq!(masked(command), expected);
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        let command = "env|CUDA_VISIBLE_DEVICES=0,1|python|hf_train.py|--max-new-tokens|64|--tokenizer|gpt2|\
            --use-auth|--lr=3e-4|tcp://node:29500|http://h:80/a@2|me@host:data|model=task-specific-fine-tuning";
        assert_eq!(masked(command), command);
    }
}

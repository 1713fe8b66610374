//! Cuts demangled C++ names down to the part that matters.

use super::known;

/// The start of a demangled name, after any return type and before any arguments.
pub fn qualified_name(name: &str) -> &str {
    let mut depth = 0_usize;
    let mut start = 0;
    for (at, character) in name.char_indices() {
        match character {
            '(' if depth == 0 && at > start => break,
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            // A conversion, such as `operator float`, is one name.
            ' ' if depth == 0 && !name[..at].ends_with("::operator") => start = at + 1,
            _ => {}
        }
    }
    name[start..].split(['<', '(']).next().unwrap_or(name)
}

/// A demangled name without its return type, namespaces and parameters. Short template arguments
/// stay. Of long ones only the first named type does, since that is what tells one instance of a
/// library's generic kernel from the next.
pub fn short_function_name(full: &str) -> String {
    const MAX_ARGUMENTS_KEPT: usize = 16;
    let plain = full.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let (mut name, mut arguments) = (0..0, "");
    let (mut depth, mut opened_at) = (0usize, 0);
    for (at, character) in plain.char_indices() {
        match character {
            '(' if depth == 0 && !name.is_empty() => break,
            '<' | '(' | '[' | '{' => {
                opened_at = if depth == 0 { at } else { opened_at };
                depth += 1;
            }
            '>' | ')' | ']' | '}' => {
                depth = depth.saturating_sub(1);
                if depth == 0 && character == '>' && opened_at == name.end && opened_at < at {
                    arguments = plain.get(opened_at + 1..at).unwrap_or("");
                }
            }
            _ if depth > 0 => {}
            ' ' if !plain.contains(['(', '<']) => name.end = at + 1,
            ' ' | ':' => {}
            _ if name.end == at => name.end += character.len_utf8(),
            _ => (name, arguments) = (at..at + character.len_utf8(), ""),
        }
    }
    let name = &plain[name];
    if name.is_empty() {
        return full.to_owned();
    }
    match arguments.trim() {
        "" => name.to_owned(),
        short if short.len() <= MAX_ARGUMENTS_KEPT => format!("{name}<{short}>"),
        long => first_named_type(long).map_or(name.to_owned(), |hint| format!("{name}<{hint}>")),
    }
}

fn first_named_type(arguments: &str) -> Option<&str> {
    arguments
        .split(|character: char| !character.is_alphanumeric() && !"_:".contains(character))
        .filter_map(|path| path.rsplit("::").next())
        .filter(|word| word.starts_with(|first: char| first.is_alphabetic() || first == '_'))
        .find(|word| !known::is_listed(word, |library| library.common_types))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversion_keeps_its_class() {
        let conversion = "thrust::reference<float, X>::operator float() const";
        assert_eq!(qualified_name(conversion), "thrust::reference");
    }

    #[test]
    fn function_names_are_cut_to_what_tells_them_apart() {
        for (full, short) in [
            ("stage1(float*, int)", "stage1"),
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            ("void (anonymous namespace)::scale<float, 4>(float*)", "scale<float, 4>"),
            ("void ns::Outer<int>::run(int)", "run"),
            ("void gemv<unsigned long, float, float, true, false>(int)", "gemv"),
            (
                "void at::native::vectorized_elementwise_kernel<(int)4, at::native::\
                 CUDAFunctor_add<float>, std::array<char *, 3ul> >(int, T2, T3)",
                "vectorized_elementwise_kernel<CUDAFunctor_add>",
            ),
            ("my own kernel", "my own kernel"),
            ("<module>", "<module>"),
            ("é>)", "é"),
            ("", ""),
        ] {
            assert_eq!(short_function_name(full), short);
        }
    }
}

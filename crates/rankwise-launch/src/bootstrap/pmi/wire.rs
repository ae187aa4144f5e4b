//! The text of PMI-1.

/// The longest line that a launcher may send.
pub(super) const MAX_LINE_LEN: usize = 4096;

/// A launcher's answer: `cmd=NAME key=value ...`.
#[derive(Debug)]
pub(crate) struct Answer(String);

impl Answer {
    /// Reads a whole line, which must be a successful answer named `expected`.
    pub(crate) fn parse(line: &[u8], expected: &str) -> Result<Self, String> {
        let line = match line.strip_suffix(b"\n").map(str::from_utf8) {
            Some(Ok(line)) => line,
            _ if line.is_empty() => return Err("it closed the connection".into()),
            _ => return Err("it sent something other than a line of text".into()),
        };
        let answer = Self(line.to_owned());
        // The line itself stays out of errors, since it may hold the secret.
        match (answer.get("cmd"), answer.get("rc")) {
            (Some(name), None | Some("0")) if name == expected => Ok(answer),
            (Some(name), Some(code)) if name == expected => Err(format!(
                "its {name} is error {code} ({})",
                answer.get("msg").unwrap_or("no reason")
            )),
            (name, _) => {
                Err(format!("it sent {} in place of {expected}", name.unwrap_or("nonsense")))
            }
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

/// The ranks on the same host as `rank`, from a `PMI_process_mapping` such as `(vector,(0,2,4))`.
///
/// Each block is a first host, a number of hosts, and a number of ranks for each of them. The
/// blocks repeat until every rank has a host.
pub(crate) fn neighbours(mapping: &str, rank: usize, size: usize) -> Option<Vec<usize>> {
    let mut hosts = Vec::new();
    for block in mapping.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(") {
        let mut numbers = block.splitn(3, ',');
        let mut number = || numbers.next()?.parse::<u32>().ok().map(u64::from);
        let (first, count, each) = (number()?, number()?, number()?);
        if count == 0 || each == 0 {
            return None;
        }
        let places = 0..(count * each).min((size - hosts.len()) as u64);
        hosts.extend(places.map(|place| first + place / each));
    }
    let host = |rank: usize| hosts[rank % hosts.len()];
    (rank < size).then(|| (0..size).filter(|&other| host(other) == host(rank)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_read_in_any_order_and_spacing() {
        let answer = Answer::parse(b"rc=0  value=a=b cmd=get_result \n", "get_result").unwrap();
        assert_eq!((answer.get("value"), answer.get("val")), (Some("a=b"), None));
        let failure =
            Answer::parse(b"cmd=get_result rc=-1 msg=no_key value=secret\n", "get_result");
        assert_eq!(failure.unwrap_err(), "its get_result is error -1 (no_key)");
    }

    #[test]
    fn mappings_are_blocks_that_repeat() {
        assert_eq!(neighbours("(vector,(0,1,1))", 1, 3).unwrap(), [0, 1, 2]);
        assert_eq!(neighbours("(vector,(0,2,1))", 1, 5).unwrap(), [1, 3]);
        assert_eq!(neighbours("(vector,(0,2,2),(2,1,3))", 5, 7).unwrap(), [4, 5, 6]);
        assert_eq!(neighbours("(vector,(0,4294967295,0))", 0, 2), None);
    }
}

//! Lists of any length, one page in memory at a time.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Api, retry};
use crate::error::{Error, Result};
use crate::model::join;

const PAGE_SIZE: &str = "500";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Page {
    metadata: Value,
    items: Option<Vec<Value>>,
}

/// Hands `each` every object of `collection`. `query` holds any selectors.
pub async fn list(
    api: &Api,
    collection: &str,
    query: &[(&str, &str)],
    mut each: impl FnMut(Value) -> Result<()>,
) -> Result<()> {
    let step = format!("listing {collection}");
    let mut position = String::new();
    loop {
        let paging = [("limit", PAGE_SIZE), ("continue", &position)];
        let pairs = query
            .iter()
            .chain(&paging)
            .filter(|(_, value)| !value.is_empty());
        let path = format!(
            "{collection}?{}",
            join(
                pairs.map(|(name, value)| format!("{name}={}", escape(value))),
                "&"
            )
        );
        let page: Page = retry(&step, PATIENCE, async || api.get(&path).await)
            .await
            .map_err(advise)?;
        page.items.into_iter().flatten().try_for_each(&mut each)?;
        match page.metadata["continue"].as_str().unwrap_or_default() {
            "" => return Ok(()),
            next if next == position => {
                let error = Error::cluster("the server sent the same page twice").at(step);
                return Err(error.fix("check any proxy in front of the API server"));
            }
            next => position = next.to_owned(),
        }
    }
}

fn advise(error: Error) -> Error {
    match error.status {
        Some(403) => error.fix("use a credential that may list these objects"),
        Some(410) => error.fix("the list expired while it was being read; run the command again"),
        _ => error,
    }
}

/// Percent-encodes a path segment or a query value.
pub fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.bytes()
        .map(|byte| {
            if plain(byte) {
                char::from(byte).into()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::{Mock, Reply};
    use serde_json::json;

    fn page(items: &[u32], next: &str) -> Reply {
        Reply::json(200, json!({"metadata": {"continue": next}, "items": items}))
    }

    async fn read(mock: &Mock) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let keep = |item| {
            items.push(item);
            Ok(())
        };
        list(&mock.api(), "/things", &[("fieldSelector", "a!=b")], keep).await?;
        Ok(items)
    }

    #[tokio::test]
    async fn follows_pages_through_an_empty_one_and_a_busy_server() {
        let busy = Reply::json(429, json!({}));
        let mock = Mock::serve(vec![
            page(&[1, 2], "a+/="),
            busy,
            page(&[], "b"),
            page(&[3], ""),
        ]);
        assert_eq!(read(&mock).await.unwrap(), [1, 2, 3]);
        let requests = mock.requests();
        assert!(
            requests[0].starts_with("GET /things?fieldSelector=a%21%3Db&limit=500 "),
            "{requests:?}"
        );
        assert!(
            requests[2].contains("&limit=500&continue=a%2B%2F%3D "),
            "{requests:?}"
        );
    }

    #[tokio::test]
    async fn an_expired_or_endless_list_is_an_error() {
        let expired = Mock::serve(vec![page(&[1], "a"), Reply::json(410, json!({}))]);
        assert!(
            read(&expired)
                .await
                .unwrap_err()
                .fix
                .unwrap()
                .contains("again")
        );
        let endless = Mock::serve(vec![page(&[1], "a"), page(&[1], "a")]);
        assert!(
            read(&endless)
                .await
                .unwrap_err()
                .message
                .contains("same page")
        );
    }
}

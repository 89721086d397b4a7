// wouter's main entry decodes the query twice, which would corrupt a value that contains "%".
import { navigate, useSearch } from "wouter/use-browser-location";

/** State in the URL's query, so that Back, a reload and a shared link all keep it. */
export function useQueryParameter(name: string): [string, (value: string) => void] {
  const search = useSearch();

  function setValue(value: string) {
    const url = new URL(location.href);
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
    navigate(url, { replace: true });
  }

  return [new URLSearchParams(search).get(name) ?? "", setValue];
}

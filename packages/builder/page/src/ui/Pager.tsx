import type { Pages } from "../api/useLoad";
import { Button } from "./Button";

export function Pager({ pages: { newer, older } }: { pages: Pages<unknown> }) {
  if (!newer && !older) return null;
  return (
    <div className="row end">
      <Button repeatable disabled={!newer} onClick={newer}>
        Newer
      </Button>
      <Button repeatable disabled={!older} onClick={older}>
        Older
      </Button>
    </div>
  );
}

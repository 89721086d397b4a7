import { ShieldAlert } from "lucide-react";
import { escapeInvisible } from "../run/Arguments";

/** A warning with a list of values, which a model or an outsider wrote. */
export function UntrustedNotice({ groups }: { groups: [string, string[]][] }) {
  const nonEmptyGroups = groups.filter(([, values]) => values.length);
  if (!nonEmptyGroups.length) return null;
  return (
    <div className="warning untrusted" role="note">
      <ShieldAlert />
      <div className="grow">
        {nonEmptyGroups.map(([title, values]) => (
          <div key={title}>
            <p>{title}</p>
            {values.map((value, index) => (
              <code key={index}>{escapeInvisible(value)}</code>
            ))}
          </div>
        ))}
      </div>
    </div>
  );
}

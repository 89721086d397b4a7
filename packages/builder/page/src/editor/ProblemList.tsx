import { TriangleAlert } from "lucide-react";
import { plural } from "../ui/format";
import { select } from "./edits";
import { useProblems } from "./problems";

export function ProblemList() {
  const problems = useProblems((found) => found.all);
  return (
    <div role="status">
      {problems.length > 0 && (
        <details className="problems floating" open>
          <summary className="danger-text">
            <TriangleAlert /> {plural(problems.length, "problem")} to fix before saving
          </summary>
          {problems.map(({ message, key }, index) => (
            <button key={index} onClick={() => select(key)}>
              {message}
            </button>
          ))}
        </details>
      )}
    </div>
  );
}

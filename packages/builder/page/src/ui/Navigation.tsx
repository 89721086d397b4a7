import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { ROOT_URL } from "../api/http";
import { ThemeButton } from "./ThemeButton";

type Section = { href: string; name: string; icon: LucideIcon; badge?: ReactNode };
type Props = { sections: Section[]; current?: Section; children?: ReactNode };

export function Navigation({ sections, current, children }: Props) {
  return (
    <header className="navigation">
      <span className="brand">
        <img src={`${ROOT_URL}icon.svg`} alt="" />
        <span>AgentsKit</span>
      </span>
      <nav>
        {sections.map(({ href, name, icon: Icon, badge }) => (
          <Link key={href} href={href} aria-current={href === current?.href ? "page" : undefined}>
            <Icon />
            {name}
            {badge}
          </Link>
        ))}
      </nav>
      {children}
      <ThemeButton />
    </header>
  );
}

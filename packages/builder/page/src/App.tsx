import { ChartColumn, Compass, LayoutTemplate, Workflow } from "lucide-react";
import { lazy, Suspense } from "react";
import { Link, Route, Switch, useLocation } from "wouter";
import { EditorPage } from "./editor/EditorPage";
import { PipelinesPage } from "./library/PipelinesPage";
import { TemplatesPage } from "./library/TemplatesPage";
import { RunPage } from "./run/RunPage";
import { ErrorBoundary } from "./ui/ErrorBoundary";
import { Navigation } from "./ui/Navigation";
import { Empty, Loading } from "./ui/states";
import { Toast } from "./ui/Toast";
import { useFocusRecovery } from "./ui/useFocusRecovery";

// The chart library is a third of the page's code, and only this view needs it.
const DashboardPage = lazy(() => import("./dashboard/DashboardPage"));

const SECTIONS = [
  { href: "/", name: "Pipelines", icon: Workflow, paths: /^\/(pipelines|$)/ },
  { href: "/templates", name: "Templates", icon: LayoutTemplate, paths: /^\/templates/ },
  { href: "/dashboard", name: "Dashboard", icon: ChartColumn, paths: /^\/(dashboard|runs)/ },
];

export function App() {
  const [location] = useLocation();
  useFocusRecovery();
  return (
    <>
      <Navigation
        sections={SECTIONS}
        current={SECTIONS.find(({ paths }) => paths.test(location))}
      />
      <main tabIndex={-1}>
        <ErrorBoundary place={location}>
          <Suspense fallback={<Loading />}>
            <Switch>
              <Route path="/" component={PipelinesPage} />
              <Route path="/templates" component={TemplatesPage} />
              <Route path="/dashboard" component={DashboardPage} />
              <Route path="/pipelines/:id">{({ id }) => <EditorPage id={id} />}</Route>
              <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={id} />}</Route>
              <Route>
                <Empty icon={Compass} title="There is no such page">
                  <Link href="/">Go to your pipelines</Link>
                </Empty>
              </Route>
            </Switch>
          </Suspense>
        </ErrorBoundary>
      </main>
      <Toast />
    </>
  );
}

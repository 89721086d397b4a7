import { Component, type ReactNode } from "react";
import { Failure } from "./states";

type Props = { place: string; children: ReactNode };

/** Shows a crash in place of a blank page, until the user goes to another `place`. */
export class ErrorBoundary extends Component<Props, { error?: Error }> {
  state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  componentDidUpdate(before: Props) {
    if (before.place !== this.props.place) this.setState({ error: undefined });
  }

  render() {
    const { error } = this.state;
    return error ? <Failure error={error} retry={() => location.reload()} /> : this.props.children;
  }
}

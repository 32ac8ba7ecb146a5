import type { ShellView } from "../../../core/protocol/workspace.ts";
import type { Verdict } from "../../../core/run/run.ts";
import { LayeredWorkspace, NOTHING } from "./layered.ts";

/** Shows a reader the live checkout. Its writes succeed, but are thrown away when it ends. */
export class ReaderWorkspace extends LayeredWorkspace {
  protected readonly part = NOTHING;

  async view(): Promise<ShellView> {
    if ((await this.isolation.confinement()).kind === "off") return await this.viewOf([]);
    const mounts = await this.liveMounts();
    if (typeof mounts === "string")
      return await this.viewOf([{ path: this.paths.root, grant: "read" }], { notice: mounts });
    return await this.viewOf(mounts);
  }

  override async hasStrayWrites(): Promise<boolean> {
    return (await this.layer()).files.exists;
  }

  override async dropStrayWrites(): Promise<string[]> {
    await this.removeLayer();
    return [];
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    await this.removeLayer();
    return verdict;
  }
}

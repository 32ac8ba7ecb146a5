/** Logins, relative to the home folder. No worker reads them. */
export const CREDENTIALS = [
  ...[
    ".pi/agent",
    ".claude/.credentials.json",
    ".claude.json",
    ".codex/auth.json",
    ".local/share/opencode/auth.json",
    ".config/picopi/auth.json",
  ],
  ...[".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains", ".config/op", ".vault-token"],
  ...[
    ".aws",
    ".azure",
    ".config/gcloud",
    ".oci",
    ".kube",
    ".config/doctl",
    ".fly",
    ".terraform.d/credentials.tfrc.json",
    ".config/rclone",
  ],
  ...[
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/hub",
    ".config/github-copilot",
    ".netrc",
  ],
  ...[
    ".docker/config.json",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".pgpass",
    ".my.cnf",
  ],
  ...[".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".bash_history", ".zsh_history"],
];

export const CREDENTIAL_FILE_VARIABLES = [
  "GOOGLE_APPLICATION_CREDENTIALS",
  "AWS_SHARED_CREDENTIALS_FILE",
  "AWS_WEB_IDENTITY_TOKEN_FILE",
  "ANTHROPIC_IDENTITY_TOKEN_FILE",
  "KUBECONFIG",
  "GH_CONFIG_DIR",
  "NETRC",
];

/** All else in Pi's agent folder is hidden: it holds logins, keys in models.json, and past conversations. */
export const AGENT_DIR_READABLE = ["bin", "skills", "npm", "git"];

/** Package caches and toolchain downloads, relative to the home folder. A writer in place writes the real ones. */
export const PACKAGE_CACHES = [
  ...[".cache", "Library/Caches", ".npm", ".yarn/berry", ".bun/install/cache", ".volta/tools"],
  ...["store", ".tools"].flatMap((name) => [`.local/share/pnpm/${name}`, `Library/pnpm/${name}`]),
  ...[".cargo/registry", ".cargo/git", ".rustup", "go/pkg", ".local/share/uv/python", ".local/share/mise/installs"],
  ...[".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/jdks"],
  ...[".nuget/packages", ".pub-cache", ".hex/packages", ".ccache"],
];

/** Variables that name a folder which tools write in, each with the parts of it that are such caches. */
export const TOOL_FOLDERS: Record<string, string[]> = {
  ...Object.fromEntries(
    [
      ...["XDG_CACHE_HOME", "npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "COREPACK_HOME"],
      ...["RUSTUP_HOME", "CARGO_TARGET_DIR", "GOCACHE", "GOMODCACHE", "CCACHE_DIR", "SCCACHE_DIR"],
      ...["PIP_CACHE_DIR", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "PLAYWRIGHT_BROWSERS_PATH", "HF_HUB_CACHE"],
      ...["VIRTUAL_ENV", "CONDA_PREFIX"],
    ].map((name) => [name, [""]]),
  ),
  CARGO_HOME: ["registry", "git"],
  GOPATH: ["pkg"],
  GRADLE_USER_HOME: ["caches", "wrapper", "jdks"],
  PNPM_HOME: ["store", ".tools"],
  ...Object.fromEntries(["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"].map((name) => [name, []])),
};

/** Tools that fail on a read-only cache. Where theirs cannot be layered, these give each an empty one. */
export const CACHE_VARIABLES = ["GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "CCACHE_DIR"];

/** What runs the next time that the user opens a shell or calls git. It matters to a writer that works in the home folder. */
export const HOME_CONFIG = [
  ".bashrc",
  ".bash_profile",
  ".profile",
  ".zshrc",
  ".zshenv",
  ".zprofile",
  ".config/fish",
  ".gitconfig",
  ".config/git",
  ".config/systemd",
];

/** Sockets through which a process could have something done outside the sandbox, and which /proc/net/unix may not list. */
export const CONTROL_SOCKETS = [
  "/run/docker.sock",
  "/run/containerd/containerd.sock",
  "/run/podman/podman.sock",
  "/run/dbus/system_bus_socket",
];

/** Name lookup, logging and databases, which the open network reaches anyway. */
export const HARMLESS_SOCKET =
  /nscd|systemd\/(resolve|journal|userdb)|\/sss\/|avahi|nvidia|\.s\.PGSQL|mysql|mariadb|redis|valkey|mongo|memcached|nix\/daemon/;

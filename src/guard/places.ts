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

/** Relative to the home folder. Writers may write them. */
export const PACKAGE_CACHES = [
  ...[
    ".cache",
    "Library/Caches",
    ".npm",
    ".local/share/pnpm/store",
    "Library/pnpm/store",
    ".yarn/berry",
    ".bun/install/cache",
  ],
  ...[
    ".cargo/registry",
    ".cargo/git",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/wrapper",
    ".gradle/daemon",
    ".nuget/packages",
  ],
];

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

/** What Pi, Deputy and their kin load from a project. */
export const PROJECT_CONFIG = [".pi", ".agents/agents", ".claude", ".mcp.json"];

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

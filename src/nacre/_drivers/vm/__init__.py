"""The microVM driver: the sandbox runs on a kernel of its own, under QEMU, with no network device.

    supervisor ══ channel ══ monitor ── virtio-serial ── guest ══ channel ══ pid 1 ──▶ the agent
                             │  └── virtiofsd ── virtiofs ─────────────────── its root
                             QEMU

Outside, `machine` reads the settings and checks them, with `kernel`. The `launcher` speaks the
native one's protocol. It makes namespaces and forks the `monitor`, which starts the `programs` in
them and boots the `initrd`. There `guest` holds the bridge's other end, and `inside` builds what
the native driver would.

The guest's kernel is not trusted. The file policy is enforced on the host, by the native driver's
mounts, and virtiofsd serves only those.
"""

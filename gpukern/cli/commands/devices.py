import click


@click.command("devices")
def command() -> None:
    """List the devices, and check each against a known answer."""
    from gpukern.devices import choose_devices
    from gpukern.errors import DeviceError
    from gpukern.report import size_text
    from gpukern.strings.check import check_device

    devices, failed = choose_devices("cpu"), False
    try:
        devices += choose_devices("cuda:all")
        missing = None
    except DeviceError as error:
        missing = f"cuda    not available: {error}"
    for device in devices:
        try:
            check_device(device)
            state = f"{size_text(device.free_memory())} free: ok"
        except DeviceError as error:
            state, failed = f"FAILED: {error}", True
        click.echo(f"{device.name:7} {device.description}, {state}")
    if missing:
        click.echo(missing)
    raise SystemExit(int(failed))

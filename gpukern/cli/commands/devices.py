import click


@click.command("devices")
def command() -> None:
    """List the devices, and check each against a known answer."""
    from gpukern.devices import choice, choose_device
    from gpukern.errors import DeviceError
    from gpukern.report import size_text
    from gpukern.strings import check_device

    names, failed = ["cpu"], False
    try:
        names += [f"cuda:{index}" for index in range(choice.count_gpus())]
    except DeviceError:
        names.append("cuda")  # Choosing it gives the reason.
    for name in names:
        try:
            device = choose_device(name)
        except DeviceError as error:
            click.echo(f"{name:7} not available: {error}")
            continue
        try:
            check_device(device)
            state = f"{size_text(device.free_memory())} free: ok"
        except DeviceError as error:
            state, failed = f"FAILED: {error}", True
        click.echo(f"{name:7} {device.description}, {state}")
    raise SystemExit(int(failed))

"""gpukern devices: what can run here."""

import click


@click.command("devices")
def command() -> None:
    """List the devices, and check each against a known answer."""
    from gpukern import check_devices

    failed = False
    for report in check_devices():
        click.echo(f"{report.name:7} {report.message}")
        failed |= report.state == "failed"
    raise SystemExit(int(failed))

"""The panels and the alerts of `serve`, and of an attached model."""

from tests.dashboards.queries import check_queries, query

FIRED = 'group by (monitor, alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))'


def server(monitor, **changes):
    """Forty minutes of one that is well, and of its watcher. A change to None takes a series away."""
    series = {
        "false_flag_rate": "0.05x40",
        "watcher_active": "1x40",
        "serve_waiting_texts": "3x40",
        "unconfirmed_seconds": "1x19 stale 1x19",
        "serve_losses_total": "0x40",
        "attached_losses_total": None,
        "ok": "0+6000x40",
        "refused": "0+30x40",
    } | changes
    names = {
        "ok": 'serve_requests_total{status="200",',
        "refused": 'serve_requests_total{status="429",',
        "serve_losses_total": 'serve_losses_total{cause="kafka",',
        "attached_losses_total": 'attached_losses_total{cause="backlog",',
    }
    return {
        f'{names.get(name, name + "{")}monitor="{monitor}",instance="a"}}': values
        for name, values in series.items()
        if values
    }


def test_lasting_overload_and_unpublished_verdicts_alert_and_a_hiccup_does_not(tmp_path):
    series = {
        **server("well"),
        **server("one-burst", refused="0x9 9000x30"),
        **server("short-outage", unconfirmed_seconds="1x9 61 121 181 1x27"),
        **server("without-kafka", watcher_active=None, unconfirmed_seconds=None, serve_losses_total=None),
        **server("unwatched", watcher_active=None),
        **server("overloaded", refused="0+120x40"),
        **server("cut-off", unconfirmed_seconds="1+60x40"),
        **server("lossy", serve_losses_total="0x9 4x30"),
        **server("attached", serve_losses_total=None, attached_losses_total="0x9 4x30"),
    }
    due = {"unwatched": "WindowsIncomplete", "overloaded": "Overloaded"}
    due |= dict.fromkeys(["cut-off", "lossy", "attached"], "NotPublishing")
    fired = {f'{{monitor="{name}",alertname="Layerwatch{alert}"}}': 1 for name, alert in due.items()}
    check_queries(tmp_path, series, [(FIRED, 40, fired)], rules=True)


def test_the_panels_show_rates_waits_and_the_flags_that_nobody_sees(tmp_path):
    series = server("m", serve_losses_total="0+120x40", refused="0x40") | {
        'serve_request_seconds_bucket{monitor="m",le="0.1"}': "0+50x9",
        'serve_request_seconds_bucket{monitor="m",le="1.1"}': "0+100x9",
        'serve_request_seconds_bucket{monitor="m",le="+Inf"}': "0+100x9",
        'messages_flagged_total{monitor="m"}': "0+40x9",
        'flags_held_back_total{monitor="m"}': "0+10x9",
    }
    due = {
        ("Requests/s by status",): {'{status="200"}': 100},
        ("Time to answer", "Median"): {"{}": 0.1},
        ("Time to answer", "99th percentile"): {"{}": 1.08},
        ("Texts waiting for the model",): {'{instance="a"}': 3},
        ("Time since Kafka confirmed a record",): {'{instance="a"}': 1},
        ("Verdicts not published/s by cause",): {'{cause="kafka"}': 2},
        ("Flags kept from review",): {"{}": 0.25},
    }
    check_queries(tmp_path, series, [(query(*where), 9, values) for where, values in due.items()])

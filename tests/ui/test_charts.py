"""Where the charts put their points and labels."""

from squall.cluster.protocol.questions import Figures
from squall.ui.pages.charts import BOTTOM, LEFT, RIGHT, TOP, charts

MIDDLE_X, MIDDLE_Y = (LEFT + RIGHT) // 2, (TOP + BOTTOM) // 2


def test_points_lie_on_the_ticks_that_name_their_time_and_value():
    points = [(at, Figures(emitted=rate)) for at, rate in [(940, 0), (970, 2000), (1000, 4000)]]
    rates = charts(None, points, points[-1][1], now=1000)[0]
    assert rates.legend == [("emitted", "4k"), ("acked", "0")]
    assert rates.plot.y_ticks == [(BOTTOM, "0"), (MIDDLE_Y, "2k"), (TOP, "4k")]
    minus = "\N{MINUS SIGN}"
    assert rates.plot.x_ticks == [(LEFT, f"{minus}1m"), (MIDDLE_X, f"{minus}30s"), (RIGHT, "now")]
    assert rates.plot.paths[0] == f"M{LEFT},{BOTTOM} {MIDDLE_X},{MIDDLE_Y} {RIGHT},{TOP}h0"


def test_a_missing_latency_breaks_the_line_and_a_lone_point_still_shows():
    points = [(at, Figures(p50=p50)) for at, p50 in [(940, 1.0), (970, None), (1001, 0.5)]]
    latency = charts("bolt", points, points[-1][1], now=1000)[1]
    assert latency.plot.paths == [f"M{LEFT},{TOP}h0M{RIGHT},{MIDDLE_Y}h0", "", ""]


def test_there_is_no_plot_before_the_second_point():
    assert [each.plot for each in charts(None, [(1, Figures())], Figures(), now=1)] == [None] * 4

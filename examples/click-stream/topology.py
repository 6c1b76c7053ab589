"""Sessions, and the revenue of orders that follow a click within ten minutes, by category."""

from squall.flow import Files, Flow, Session, Tumbling

flow = Flow()
clicks = flow.read(Files("clicks.jsonl"), time=lambda click: click["ts"])
orders = flow.read(Files("orders.jsonl"), time=lambda order: order["ts"])
products = flow.read(Files("products.csv")).key_by(lambda product: product["id"])

sessions = clicks.key_by(lambda click: click["user"]).window(Session(gap_secs=1800)).count()
sessions.write(Files("~/click-stream/sessions"))

viewed = clicks.key_by(lambda click: (click["user"], click["product"]))
pairs = viewed.join(orders.key_by(lambda order: (order["user"], order["product"])), within_secs=600)
after_click = pairs.filter(lambda pair: pair[0]["ts"] <= pair[1]["ts"]).map(lambda pair: pair[1])
once_each = after_click.key_by(lambda order: order["id"]).distinct(expire_secs=3600)
sales = once_each.key_by(lambda order: order["product"]).lookup(products)
by_category = sales.key_by(lambda sale: sale[1]["category"] if sale[1] else "unknown")

revenue = by_category.window(Tumbling(secs=60)).sum(lambda sale: sale[0]["cents"])
revenue.write(Files("~/click-stream/revenue"))
by_category.sum(lambda sale: sale[0]["cents"]).serve("revenue")  # squall drpc-client revenue books

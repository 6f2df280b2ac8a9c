"""top_products.py ORDERS PRODUCTS OUTPUT: the ten products with the most revenue in each category, as CSV.

ORDERS is JSON Lines with `product` and `cents`. PRODUCTS is CSV with `id`, `name` and `category`.
"""

import sys
from itertools import islice
from operator import add

import mayflow

orders, products, output = sys.argv[1:]
sales = mayflow.read_json(orders, columns=["product", "cents"]).map(lambda order: (order["product"], order["cents"]))
catalog = mayflow.read_csv(products).key_by(lambda product: product["id"])
(
    sales.reduce_by_key(add)
    .join(catalog)
    .map(lambda pair: {"category": pair[1][1]["category"], "name": pair[1][1]["name"], "cents": pair[1][0]})
    .key_by(lambda row: row["category"])
    .group_by_key(sort_by=lambda row: (-row["cents"], row["name"]))
    .flat_map(lambda pair: islice(pair[1], 10))
    .write_csv(output, schema={"category": str, "name": str, "cents": int})
)

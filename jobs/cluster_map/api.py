from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import numbered_page
from core.api.views import APIView
from jobs.cluster_map import replies
from jobs.cluster_map.parameters import GroupsQuery, MapQuery, PagedQuery
from jobs.cluster_map.sections import Selection
from jobs.cluster_map.selectors import cluster_map, cluster_maps
from jobs.cluster_map.whole_site import whole_site


class OverviewView(APIView):
    @extend_schema(operation_id="cluster_map_overview", parameters=[MapQuery], responses=replies.MapOverview)
    def get(self, request: Request) -> Response:
        """The caller's clusters, with the devices of each open type summed up by state."""
        maps = cluster_maps(caller(request), MapQuery(data=request.query_params).selection())
        return Response(replies.MapOverview({"results": maps}).data)


class SiteView(APIView):
    @extend_schema(operation_id="cluster_map_site", parameters=[MapQuery], responses=replies.MapSite)
    def get(self, request: Request) -> Response:
        """Each open device type, summed up over all the caller's clusters."""
        maps = cluster_maps(caller(request), MapQuery(data=request.query_params).selection())
        return Response(replies.MapSite(whole_site(maps)).data)


class TypeListView(APIView):
    @extend_schema(operation_id="cluster_map_types", parameters=[MapQuery], responses=replies.MapCluster)
    def get(self, request: Request, cluster: str) -> Response:
        """One cluster, with the devices of each open type summed up by state."""
        found = cluster_map(caller(request), cluster, MapQuery(data=request.query_params).selection())
        return Response(replies.MapCluster(found).data)


class GroupListView(APIView):
    @extend_schema(operation_id="cluster_map_groups", parameters=[GroupsQuery], responses=replies.MapGroupPage)
    def get(self, request: Request, cluster: str, type: str) -> Response:
        """The nodes of one device type, summed up for each value of a label."""
        query = GroupsQuery(data=request.query_params)
        found = cluster_map(caller(request), cluster, query.selection())
        section = found.section(type)
        label = query.validated_data.get("label") or section.default_label
        page = numbered_page(request, query.validated_data, section.groups(label) if label else [])
        about = {"freshness": found.freshness, "label": label, "labels": section.labels}
        return Response(replies.MapGroupPage(page | about).data)


class NodeListView(APIView):
    @extend_schema(operation_id="cluster_map_nodes", parameters=[PagedQuery], responses=replies.MapNodePage)
    def get(self, request: Request, cluster: str, type: str) -> Response:
        """The nodes of one device type, by name."""
        query = PagedQuery(data=request.query_params)
        found = cluster_map(caller(request), cluster, query.selection())
        section = found.section(type)
        page = numbered_page(request, query.validated_data, section.states)
        page["results"] = [section.entry(state) for state in page["results"]]
        return Response(replies.MapNodePage(page | {"freshness": found.freshness}).data)


class NodeDetailView(APIView):
    @extend_schema(operation_id="cluster_map_node", responses=replies.MapNodeDetail)
    def get(self, request: Request, cluster: str, node: str) -> Response:
        """One node, with the jobs of the caller's own projects. Everything else on it is only counted."""
        return Response(replies.MapNodeDetail(cluster_map(caller(request), cluster, Selection()).node(node)).data)
